package adaptive

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCallsFromBeforeACutDoNotCutAgain(t *testing.T) {
	var c Controller
	c.Reset(1, 100)
	overload := Sample{Epoch: c.Epoch(), Overloaded: true}
	assert.True(t, c.Observe(overload))
	assert.False(t, c.Observe(overload))
	assert.Equal(t, 75, c.Limit())
}
