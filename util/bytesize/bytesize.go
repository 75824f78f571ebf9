// Package bytesize reads and writes sizes as people type them.
package bytesize

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	prefixes  = "KMGTPE"
	maxLength = 64
	// minBare is the least number that counts as bytes without a unit. Other
	// tools read a bare 20 as megabytes or gigabytes.
	minBare = 1 << 20
)

var pattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)[\s\p{Zs}]*(?:([KMGTPE])I?)?(B|BYTES?)?$`)
})

// Parse returns the bytes in a positive size such as "1Gi", "1gi", "1 GB" or
// "1.5G". Every unit is a power of 1024 and fractions round up, so the result
// is never less than was meant. A number without a unit counts bytes, and is
// refused as ambiguous below 1 MiB.
func Parse(text string) (int64, error) {
	parts := pattern().FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	switch {
	case parts == nil && strings.Contains(text, ","):
		return 0, fmt.Errorf("size %.40q is ambiguous: write it without a comma, as in 1.5Gi or 1500Mi", text)
	case parts == nil, len(text) > maxLength:
		return 0, fmt.Errorf("%.40q is not a size: write a number and a unit, as in 512Mi or 1.5Gi", text)
	}
	number, prefix, suffix := parts[1], parts[2], parts[3]

	whole, fraction, _ := strings.Cut(number, ".")
	size, _ := new(big.Int).SetString(whole+fraction, 10)
	if prefix != "" {
		size.Lsh(size, 10*uint(strings.Index(prefixes, prefix)+1))
	}
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(len(fraction))), nil)
	if _, rest := size.QuoRem(size, scale, new(big.Int)); rest.Sign() > 0 {
		size.Add(size, big.NewInt(1))
	}

	switch {
	case !size.IsInt64():
		return 0, fmt.Errorf("size %.40q is too large: stay below 8Ei", text)
	case size.Sign() == 0:
		return 0, fmt.Errorf("size %.40q is zero: give a size such as 1Gi", text)
	case prefix == "" && suffix == "" && size.Int64() < minBare:
		return 0, fmt.Errorf("size %s has no unit: write %[1]sMi or %[1]sGi", number)
	}
	return size.Int64(), nil
}

// Format writes a size for people, to one decimal place: "512B", "1Gi", "1.5Gi".
func Format(bytes int64) string {
	if bytes < 1024 {
		return strconv.FormatInt(bytes, 10) + "B"
	}
	value, unit := float64(bytes)/1024, 0
	for value >= 1023.95 { // what would round to 1024
		value /= 1024
		unit++
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + prefixes[unit:unit+1] + "i"
}
