package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"
	"k8s.io/utils/clock"

	"github.com/berth-volumes/berth/pkg/manager"
)

const (
	// quietTime is how long work runs before it is worth a status line.
	quietTime    = 500 * time.Millisecond
	pollInterval = 200 * time.Millisecond
)

// statusLine is a line on a terminal that is written over.
type statusLine struct {
	terminal *os.File // nil if standard error is something else
	clock    clock.PassiveClock
	start    time.Time
	shown    bool
}

func (c *console) statusLine() *statusLine {
	line := &statusLine{clock: c.clock, start: c.clock.Now()}
	if isTerminal(c.stderr) && os.Getenv("TERM") != "dumb" && !c.debug {
		line.terminal = c.stderr.(*os.File)
	}
	return line
}

func (l *statusLine) show(text string) {
	elapsed := l.clock.Since(l.start)
	if l.terminal == nil || elapsed < quietTime {
		return
	}
	width, _, _ := term.GetSize(int(l.terminal.Fd()))
	fmt.Fprintf(l.terminal, "\r%.*s\x1b[K", cmp.Or(width, 80)-1, fmt.Sprintf("%s (%v)", escape(text), elapsed.Round(time.Second)))
	l.shown = true
}

func (l *statusLine) clear() {
	if l.shown {
		fmt.Fprint(l.terminal, "\r\x1b[K")
	}
}

// showProgress follows a volume's step on a terminal, until stop is called.
func (c *console) showProgress(ctx context.Context, s service, name string) (stop func()) {
	return c.showStatus(ctx, func(ctx context.Context) string {
		if name != "" {
			if v, err := s.Get(ctx, manager.GetRequest{Volume: name}); err == nil && v.Step != nil {
				return name + ": " + describeStep(*v.Step)
			}
		}
		return "working"
	})
}

// showStatus keeps a terminal's status line up to date, until stop is called.
func (c *console) showStatus(ctx context.Context, status func(context.Context) string) (stop func()) {
	line := c.statusLine()
	if line.terminal == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer line.clear()
		ticker := c.clock.NewTicker(pollInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C():
			}
			line.show(status(ctx))
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func describeStep(step manager.Step) string {
	text := cmp.Or(step.Progress.Work, step.Name)
	switch p := step.Progress; {
	case p.Total > 0:
		return fmt.Sprintf("%s %.0f%%", text, 100*float64(p.Done)/float64(p.Total))
	case p.Done > 0:
		return fmt.Sprintf("%s, %d so far", text, p.Done)
	}
	return text
}
