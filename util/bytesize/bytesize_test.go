package bytesize

import (
	"math"
	"strconv"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"1Gi": 1 << 30, "1gi": 1 << 30, "1 GB": 1 << 30, "1GiB": 1 << 30, " 1g\r\n": 1 << 30, "1\u00a0Gb": 1 << 30,
		"1.5G": 3 << 29, ".5Ti": 1 << 39, "100m": 100 << 20, "010M": 10 << 20, "0.1k": 103, "7Ei": 7 << 60,
		"1048576": 1 << 20, "512B": 512, "512 bytes": 512, "9223372036854775807": math.MaxInt64,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"20": "write 20Mi or 20Gi", "1.5": "no unit", "1048575": "no unit",
		"1,5G": "ambiguous", "1,500M": "ambiguous",
		"0": "zero", "0Gi": "zero", "8Ei": "too large", "9223372036854775808": "too large",
		"": "not a size", "Gi": "not a size", "-1Gi": "not a size", "+1Gi": "not a size",
		"1e9": "not a size", "1i": "not a size", "1 000M": "not a size", "0x10M": "not a size",
		strings.Repeat("1", 65): "not a size",
	} {
		if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %d, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0B", 1023: "1023B", 1024: "1Ki", 3 << 29: "1.5Gi", 1<<30 - 1: "1Gi", 1000 << 20: "1000Mi", math.MaxInt64: "8Ei",
	} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %q, want %q", bytes, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1Gi", "1.5 GB", "20", "1,5G", "8Ei"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(strconv.FormatInt(size, 10) + "B"); size <= 0 || again != size {
			t.Fatalf("Parse(%q) = %d, which reads back as %d, %v", text, size, again, err)
		}
	})
}
