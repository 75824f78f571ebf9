// Package gloghandler sends [log/slog] records to glog. Importing it registers
// glog's flags, so it is for programs and not for libraries.
package gloghandler

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/golang/glog"
)

// New returns a handler that writes each record as one glog line, with the
// file and line of the call that logged it. [slog.LevelDebug] needs -v=1, or a
// -vmodule that matches that file; each 4 levels further down need one more.
func New() slog.Handler {
	out := new(output)
	return handler{out: out, attrs: slog.NewTextHandler(&out.text, &slog.HandlerOptions{ReplaceAttr: dropHeader})}
}

type handler struct {
	attrs slog.Handler // formats attributes into out
	out   *output
}

type output struct {
	sync.Mutex
	text bytes.Buffer
}

// header stands in for a record's message while its attributes are formatted.
const header = "\x00"

// dropHeader drops what glog writes itself, and keeps callers' attributes of the same names.
func dropHeader(_ []string, attr slog.Attr) slog.Attr {
	_, isLevel := attr.Value.Any().(slog.Level)
	if isLevel && attr.Key == slog.LevelKey || attr.Key == slog.MessageKey && attr.Value.String() == header {
		return slog.Attr{}
	}
	return attr
}

// Enabled cannot tell, for -vmodule depends on the record's caller.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{out: h.out, attrs: h.attrs.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{out: h.out, attrs: h.attrs.WithGroup(name)}
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	var stack [16]uintptr
	depth := max(0, slices.Index(stack[:runtime.Callers(1, stack[:])], record.PC))
	if record.Level < slog.LevelInfo && !glog.VDepth(depth, glog.Level((3-record.Level)/4)) {
		return nil
	}
	line, err := h.format(ctx, record)
	switch {
	case record.Level >= slog.LevelError:
		glog.ErrorDepth(depth, line)
	case record.Level >= slog.LevelWarn:
		glog.WarningDepth(depth, line)
	default:
		glog.InfoDepth(depth, line)
	}
	return err
}

func (h handler) format(ctx context.Context, record slog.Record) (string, error) {
	message := record.Message
	if strings.ContainsFunc(message, unicode.IsControl) {
		message = strconv.Quote(message)
	}
	bare := slog.Record{Message: header}
	record.Attrs(func(attr slog.Attr) bool {
		bare.AddAttrs(attr)
		return true
	})
	h.out.Lock()
	defer h.out.Unlock()
	h.out.text.Reset()
	err := h.attrs.Handle(ctx, bare)
	return strings.TrimSpace(message + " " + h.out.text.String()), err
}
