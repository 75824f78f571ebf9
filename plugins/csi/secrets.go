package csi

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	redacted = "[redacted]"
	// shortText is the length under which hidden text, such as "ro", is taken
	// out only where it stands as a word.
	shortText  = 5
	maxMessage = 2000
)

// secret resolves ref, or else the plugin's default. The result is for one use.
func (c *caller) secret(ctx context.Context, ref string) (volume.Secret, error) {
	if ref = cmp.Or(ref, c.config.Secret); ref == "" {
		return nil, nil
	}
	secret, err := c.host.Secrets(ctx, ref)
	if err != nil {
		// The resolver's class is dropped: ErrNotFound would speak of the volume.
		return nil, volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "cannot use secret %s: %s", ref, err.Error()))
	}
	for key, value := range secret {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "key %q of secret %s is not UTF-8 text, which CSI requires: encode it as the driver documents", key, ref))
		}
	}
	return secret, nil
}

// callFor describes a call about v, and resolves the secret that it carries.
func (c *caller) callFor(ctx context.Context, method string, v volume.Volume, ref string) (call, volume.Secret, error) {
	secret, err := c.secret(ctx, ref)
	return call{method: method, volume: v.Name, hidden: hiddenText(v.MountOptions, secret)}, secret, err
}

// hiddenText lists the forms in which a driver may repeat what it was given.
func hiddenText(options volume.MountOptions, secrets ...volume.Secret) []string {
	var hidden []string
	add := func(text string) {
		if text = strings.TrimSpace(text); text != "" {
			quoted := strconv.Quote(text)
			hidden = append(hidden, text, quoted[1:len(quoted)-1])
		}
	}
	for _, option := range options {
		add(option)
		for part := range strings.SplitSeq(option, ",") {
			add(part)
			_, value, _ := strings.Cut(part, "=")
			add(strings.Trim(value, `"'`))
		}
	}
	for _, secret := range secrets {
		for _, value := range secret {
			add(value)
			for line := range strings.Lines(value) {
				add(line)
			}
		}
	}
	return hidden
}

// scrub makes one line of a driver's message, without any of the hidden text.
func scrub(message string, hidden []string) string {
	// Marking first covers texts that overlap.
	covered := make([]bool, len(message))
	for _, text := range hidden {
		for from := 0; text != ""; {
			at := strings.Index(message[from:], text)
			if at < 0 {
				break
			}
			start, end := from+at, from+at+len(text)
			if len(text) >= shortText || !isWordByte(message, start-1) && !isWordByte(message, end) {
				for i := start; i < end; i++ {
					covered[i] = true
				}
			}
			from = start + 1
		}
	}
	var out strings.Builder
	for i := range len(message) {
		switch {
		case !covered[i]:
			out.WriteByte(message[i])
		case i == 0 || !covered[i-1]:
			out.WriteString(redacted)
		}
	}
	line := strings.Join(strings.FieldsFunc(out.String(), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	if len(line) > maxMessage {
		line = line[:maxMessage] + "..."
	}
	return strings.ToValidUTF8(line, "?")
}

func isWordByte(text string, i int) bool {
	return i >= 0 && i < len(text) && text[i] < utf8.RuneSelf && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
}
