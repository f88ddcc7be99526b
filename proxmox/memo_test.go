package proxmox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASharedLookUpOutlivesTheCallerThatGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m memo[string, int]
		loads := 0
		lookUp := func(ctx context.Context) (int, error) {
			return m.get(ctx, "key", time.Minute, func() (int, error) {
				loads++
				return loads, sleep(ctx, time.Second)
			})
		}
		short, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() { _, _ = lookUp(short) }()
		synctest.Wait()
		for _, want := range []int{2, 2, 3} {
			got, err := lookUp(t.Context())
			assert.NoError(t, err)
			assert.Equal(t, want, got)
			time.Sleep(40 * time.Second)
		}
	})
}

func TestAFailedLookUpIsNotRemembered(t *testing.T) {
	var m memo[string, int]
	for _, want := range []error{errors.New("not yet"), nil} {
		_, err := m.get(t.Context(), "key", time.Minute, func() (int, error) { return 0, want })
		assert.Equal(t, want, err)
	}
}
