package bulkhead_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bulkhead/bulkhead"
)

func TestReasonsHaveStableLabels(t *testing.T) {
	var labels []string
	for i := range (bulkhead.Stats{}).RejectedBy {
		labels = append(labels, bulkhead.Reason(i).String())
	}
	assert.Equal(t, []string{"full", "queue_full", "wait_timeout", "circuit_open", "shutdown", "disabled",
		"reserved", "key_full", "deadline", "backlog_full"}, labels)
	assert.EqualError(t, &bulkhead.RejectedError{Name: "x", Reason: 99}, "bulkhead x: Reason(99)")
	assert.False(t, errors.Is(&bulkhead.RejectedError{}, errBoom))
}
