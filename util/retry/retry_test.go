package retry

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"
)

func TestOn(t *testing.T) {
	busy := errors.New("busy")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx        context.Context
		limit      time.Duration
		last, want error
	}{
		"passes":    {t.Context(), time.Hour, nil, nil},
		"fails":     {t.Context(), time.Hour, io.EOF, io.EOF},
		"stays":     {t.Context(), time.Millisecond, busy, busy},
		"cancelled": {cancelled, time.Hour, busy, busy},
	} {
		tries := 0
		err := On(c.ctx, c.limit, busy, func() error {
			if tries++; tries < 3 {
				return busy
			}
			return c.last
		})
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}
