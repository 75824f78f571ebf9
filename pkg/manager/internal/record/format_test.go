package record

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestUnknownFieldsSurviveAtAnyDepth(t *testing.T) {
	const body = `{"volume":{"id":"a","name":"db","tier":{"x":1}},"phase":"ready","contents":"blank","retain_until":"2099","holds":{"n":{"root":"r","epoch":1,"lease":5},"gone":{"root":"s","lease":6}}}`
	v, err := Decode[Volume]("k", Encode("k", json.RawMessage(body)))
	if err != nil || v.CheckKnown() != nil {
		t.Fatal(err, v)
	}
	v.Size = 7
	delete(v.Holds, "gone")
	stored := string(Encode("k", v))
	for _, part := range []string{`"tier":{"x":1}`, `"retain_until":"2099"`, `"lease":5`, `"size":7`} {
		if !strings.Contains(stored, part) || strings.Contains(stored, "gone") {
			t.Errorf("want %s and no removed hold in %s", part, stored)
		}
	}
}

func TestALaterReleasesRecordIsNotDamage(t *testing.T) {
	for _, body := range []string{
		`{"phase":"migrating","contents":"blank"}`,
		`{"phase":"ready","contents":"encrypting"}`,
		`{"phase":"ready","contents":"blank","features":["later"]}`,
		`{"phase":"ready","contents":"blank","features":["later"],"epoch":"of another type"}`,
	} {
		if v, err := Decode[Volume]("k", Encode("k", json.RawMessage(body))); err != nil || !errors.Is(v.CheckKnown(), ErrNewer) {
			t.Errorf("%s: got %+v, %v", body, v, err)
		}
	}
}

func TestAFullTagKeepsItsTimeAndGivesUpItsSecretBeforeItsSubPath(t *testing.T) {
	const id = "0b1c2d3e-1111-4222-8333-444455556666"
	for length := 1; length < 250; length++ {
		spec := volume.Spec{FS: "ext4", Access: volume.SingleNodeSingleWriter, Layer: volume.LayerSpec{Name: "luks", Secret: strings.Repeat("s", length)}}
		o := NewOrigin(Actor{Node: "node", Root: id}, spec, ClaimDefaults{SubPath: "pgdata"}, Policy{KeepDeleted: 72 * time.Hour})
		o.Named, o.ID = time.Now().UnixMicro(), id
		got := ParseOrigin(volume.Tags{Origin: o.Tag()})
		if len(o.Tag()) > 255 || got.Named != o.Named || got.ID != id && got.ID != NoRoom || got.Defaults.SubPath != "pgdata" {
			t.Fatalf("a secret of %d bytes gave %s", length, o.Tag())
		}
	}
}

func TestOriginFitsATag(t *testing.T) {
	by := Actor{Node: "node", Root: "0b1c2d3e-1111-4222-8333-444455556666"}
	for path, kept := range map[string]bool{"": true, "données/pg data": true, strings.Repeat("x", 200): false} {
		text := NewOrigin(by, volume.Spec{FS: "xfs", Access: volume.SingleNodeSingleWriter}, ClaimDefaults{SubPath: path}, Policy{Retain: true, KeepDeleted: time.Hour}).Tag()
		origin := ParseOrigin(volume.Tags{Origin: text})
		if len(text) > 255 || len(text) != utf8.RuneCountInString(text) || origin.Root != by.Root || origin.Policy() != (Policy{Retain: true, KeepDeleted: time.Hour}) || origin.Settings != kept || kept && origin.Defaults.SubPath != path {
			t.Errorf("%q became %s, and then %+v", path, text, origin)
		}
	}
}
