package conformance

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// bait names a secret of the suite's own, for a plugin that was given none.
	bait = "volumetest-bait"
	// baitText is that secret, and stands in for a real one that is made wrong.
	baitText = "dm9sdW1ldGVzdCBiYWl0"
	// baitOption is the value of a mount option that no filesystem knows.
	baitOption = "vt7Qx2option"
)

// A secret's other entries, such as a user's name, may be shown.
var confidential = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|secret|key|keyring|token|credentials?)$`)

// hidden knows the secrets that the plugin has been given.
type hidden struct {
	// spoil makes every secret wrong.
	spoil atomic.Bool

	mu     sync.Mutex
	values []string
}

func (h *hidden) all() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.values)
}

func (h *hidden) add(value string) {
	const telling = 6 // a shorter one turns up by chance
	h.mu.Lock()
	defer h.mu.Unlock()
	if value = strings.TrimSpace(value); len(value) >= telling && !slices.Contains(h.values, value) {
		h.values = append(h.values, value)
	}
}

func (h *hidden) secretIn(text string) bool {
	return slices.ContainsFunc(h.all(), func(value string) bool { return strings.Contains(text, value) })
}

func (h *hidden) redact(text string) string {
	for _, value := range h.all() {
		text = strings.ReplaceAll(text, value, "[the secret]")
	}
	return strings.ReplaceAll(text, baitOption, "[the option's value]")
}

// resolve is the plugin's resolver. It notes each secret on its way.
func (s *suite) resolve(ctx context.Context, ref string) (secret volume.Secret, err error) {
	switch {
	case ref == bait:
		secret = volume.Secret{"key": baitText, "password": baitText, "passphrase": baitText, "token": baitText}
	case s.Secrets == nil:
		return nil, volume.Errorf(volume.ErrInvalid, "no secret %q: the suite was given no secrets", ref)
	default:
		secret, err = s.Secrets(ctx, ref)
	}
	secret = maps.Clone(secret)
	for key, value := range secret {
		if len(secret) == 1 || confidential.MatchString(key) {
			if s.hidden.add(value); s.hidden.spoil.Load() {
				secret[key] = baitText
				s.hidden.add(baitText)
			}
		}
	}
	return secret, err
}

// inspect fails the case, and lets it go on, if text shows what must stay hidden.
func (s *suite) inspect(where, text string) {
	if s.hidden.secretIn(text) || strings.Contains(text, baitOption) {
		s.record(Failure{Rule: string(discreet), Seen: where + " reads: " + strings.TrimSpace(text)})
	}
}

// testErrors provokes failures in order to read their errors, which guard does.
// The calls may as well succeed: a backend need not check what it does not use.
func testErrors(s *suite) {
	u := s.mounted()
	spec := u.vol.Spec
	provoke := func(from level, change func(*volume.Spec)) {
		u.to(from)
		func() {
			defer func() { u.vol.Spec = spec; s.hidden.spoil.Store(false) }()
			change(&u.vol.Spec)
			u.restart()
			_, _ = ask(u.node, "Prepare", volume.Preparer.Prepare, volume.PrepareRequest{Name: u.vol.Name, Spec: u.vol.Spec, Size: s.Size, Blank: true})
			if from == created && s.can(volume.CanProvision) {
				request := u.vol.request
				request.Spec = u.vol.Spec
				_, _ = ask(u.node, "Provision", volume.Provisioner.Provision, request)
			}
			_ = u.try(claimed)
		}()
		u.restart()
		afterError.explains("after calls that were made to fail", func() { u.to(from) })
	}
	provoke(connected, func(spec *volume.Spec) {
		spec.MountOptions = append(slices.Clone(spec.MountOptions), "volumetest="+baitOption)
	})
	provoke(created, func(spec *volume.Spec) {
		if len(s.hidden.all()) == 0 {
			refs := &spec.Secrets
			for _, ref := range []*string{&refs.Provision, &refs.Attach, &refs.Stage, &refs.Publish} {
				*ref = cmp.Or(*ref, bait)
			}
		}
		s.hidden.spoil.Store(true)
	})

	// An import's handle is whatever the user typed.
	for _, handle := range []string{s.prefix + "absent", s.prefix + "a b/ü:@%s"} {
		_, _ = ask(u.node, "Validate", volume.Validator.Validate, volume.ValidateRequest{Volume: volume.Volume{Spec: spec, Handle: handle}})
	}
}
