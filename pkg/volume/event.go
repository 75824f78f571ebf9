package volume

import (
	"context"
	"time"
)

// Event marks the start or the end of a piece of work, for metrics and traces.
type Event struct {
	Kind EventKind
	// Name is the method, such as "SetUp", or what a checkpoint records.
	Name string
	// Plugin and Volume are names, and are empty where they do not apply.
	Plugin string
	Volume string
	// Done is false at the start. Duration and Err are set at the end.
	Done     bool
	Duration time.Duration
	Err      error
}

// EventKind says whose work an [Event] marks. More kinds may be added.
type EventKind string

// The kinds of event.
const (
	EventOperation  EventKind = "operation"  // a call of the manager
	EventPlugin     EventKind = "plugin"     // the manager's call of a plugin
	EventBackend    EventKind = "backend"    // a plugin's call of its backend
	EventCheckpoint EventKind = "checkpoint" // a durable write of state
)

// Progress says how far a piece of long work has come.
type Progress struct {
	// Work is for people, such as "copying".
	Work string `json:"work"`
	// Done and Total are in any one unit. Total is 0 if unknown.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
}

type progressKey struct{}

// WithProgress returns a context under which [ReportProgress] calls report.
func WithProgress(ctx context.Context, report func(Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

// ReportProgress tells whoever waits on ctx how far the work has come. It is
// cheap, and does nothing if nobody listens.
func ReportProgress(ctx context.Context, progress Progress) {
	if report, ok := ctx.Value(progressKey{}).(func(Progress)); ok {
		report(progress)
	}
}

type warningKey struct{}

// WithWarnings returns a context under which [Warn] calls report.
func WithWarnings(ctx context.Context, report func(text string)) context.Context {
	return context.WithValue(ctx, warningKey{}, report)
}

// Warn reports that a call does less than its caller may expect, although it
// succeeds. It does nothing unless ctx comes from [WithWarnings]. The text holds no
// secret.
func Warn(ctx context.Context, text string) {
	if report, ok := ctx.Value(warningKey{}).(func(string)); ok {
		report(text)
	}
}
