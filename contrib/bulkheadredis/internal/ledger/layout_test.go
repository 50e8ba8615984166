package ledger_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/ledger"
	"github.com/bulkhead/bulkhead/contrib/bulkheadredis/internal/redistest"
)

func decode(t *testing.T, text string) (object map[string]any) {
	require.NoError(t, json.Unmarshal([]byte(text), &object))
	return object
}

// Replicas of different releases share a key during a deploy. Fields may be added,
// but if one of these has to change, so must the version. A bubble's clock starts at 946684800000.
func TestStoredFormatOfVersion1(t *testing.T) {
	redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
		v.Do("HSET", key, "version", "1",
			"fleet", `{"server": "1", "since": 946684000000, "frozen": 946684005000, "surveyed": 946684799000,
				"replicas": 1, "total": 10, "reserve": 2, "span": 9000, "used": 5, "floors": 1,
				"tickets": 7, "level": 8, "cutoff": 0, "spare": 4, "weight": 5, "active": 1}`,
			"replica:old", `{"seq": 3, "total": 10, "reserve": 2, "span": 9000, "lapses": 946684804000, "ends": 946684808000,
				"floor": 1, "share": 5, "held": 6, "need": 4, "ticket": 7, "turnEnds": 0}`)
		p := newPeer(t, v, "new")
		p.Reserve, p.WantFloor = 2, 1
		require.Equal(t, 4, p.renew(9))
		gone := newPeer(t, v, "gone")
		gone.Limit, gone.Left = 0, true
		gone.renew(0)

		assert.EqualValues(t, 5, v.Do("HLEN", key).Val())
		assert.Equal(t, "1", v.Do("HGET", key, "version").Val())
		assert.EqualValues(t, -1, v.Do("TTL", key).Val())
		for field, want := range map[string]string{
			"fleet": `{"server": "1", "since": 946684000000, "frozen": 946684005000, "surveyed": 946684800002,
				"replicas": 3, "total": 10, "reserve": 2, "span": 9000, "used": 8, "floors": 2,
				"tickets": 9, "level": 4, "cutoff": 0, "spare": 0, "weight": 16, "active": 2}`,
			"replica:new": `{"seq": 1, "total": 10, "reserve": 2, "span": 6000, "lapses": 946684805001, "ends": 946684806001,
				"floor": 1, "share": 4, "held": 4, "need": 9, "ticket": 8, "turnEnds": 0}`,
			"replica:gone": `{"seq": 1, "total": 10, "reserve": 0, "span": 6000, "lapses": 946684805002, "ends": 946684806002,
				"floor": 0, "share": 0, "held": 0, "need": 0, "ticket": 9, "turnEnds": 0, "left": true}`,
		} {
			assert.Subset(t, decode(t, v.Do("HGET", key, field).Val().(string)), decode(t, want), field)
		}
	})
}

// testdata/released.json is what three replicas of the first release wrote. They
// hold 16, 23 and 5 slots of 50.
func TestKeyOfTheFirstReleaseOpensWhole(t *testing.T) {
	text, err := os.ReadFile("testdata/released.json")
	require.NoError(t, err)
	stored := decode(t, string(text))
	for _, sameServer := range []bool{true, false} {
		redistest.Bubble(t, func(t *testing.T, v *redistest.Virtual) {
			time.Sleep(time.Until(time.UnixMilli(1798888666900)))
			for field, value := range stored {
				if sameServer {
					value = strings.Replace(value.(string), "42ab5233a667cc83f4b3db1526c8497ee6d99194", "1", 1)
				}
				v.Do("HSET", key, field, value)
			}
			p := newPeer(t, v, "new")
			p.Total, p.Limit, p.Grace = 50, 50, 60_000
			reply := p.next(50)
			if sameServer {
				assert.Equal(t, 6, reply.Share)
				assert.Equal(t, 50, reply.Fleet.Held)
			} else {
				assert.Zero(t, reply.Share)
				assert.Equal(t, ledger.Millis(15_000), reply.Frozen, "the span of the stored replicas")
			}
			for field, value := range stored {
				if field != "fleet" {
					assert.Equal(t, value, v.Do("HGET", key, field).Val())
				}
			}
		})
	}
}
