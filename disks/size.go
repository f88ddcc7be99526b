package disks

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Size is an exact number of bytes. In a [Want], zero means unset.
type Size int64

// The units of Proxmox are powers of 1024, also when it writes them as K, M, G and T.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const (
	unitLetters   = "KMGT"
	maxSizeLength = 64
)

var (
	typedSize  = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+)\s*([A-Za-z]*)$`)
	storedSize = regexp.MustCompile(`^\d+(?:\.\d+)?(?:[KMGT](?:iB)?)?$`)
)

// ParseSize reads a size as people write it in a spec: "20G", "20GiB", "20Gi", "1.5T", "512m" or "4096B", in any case.
// A fraction of a byte is dropped, as Proxmox drops it. It refuses "20GB", which may mean powers of 1000, and a bare
// "20", which Proxmox takes for GiB in one place and for bytes in another.
func ParseSize(text string) (Size, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxSizeLength {
		return 0, invalidf("size is longer than %d characters", maxSizeLength)
	}
	match := typedSize.FindStringSubmatch(text)
	if match == nil {
		return 0, invalidf("size %q is not a number with a unit: write it like 20G, 1.5T or 512M", text)
	}
	number, suffix := match[1], strings.ToUpper(match[2])
	exact, _ := new(big.Rat).SetString("0" + number + "e0") // the pattern admits only decimals
	if exact.Sign() == 0 && suffix == "" {
		return 0, nil
	}
	unit, err := typedUnit(number, suffix)
	if err != nil {
		return 0, invalidf("size %q %w", text, err)
	}
	exact.Mul(exact, big.NewRat(int64(unit), 1))
	bytes := new(big.Int).Quo(exact.Num(), exact.Denom())
	switch {
	case !bytes.IsInt64():
		return 0, invalidf("size %q is too large", text)
	case bytes.Sign() == 0 && exact.Sign() != 0:
		return 0, invalidf("size %q is less than one byte", text)
	}
	return Size(bytes.Int64()), nil
}

func typedUnit(number, suffix string) (Size, error) {
	if suffix == "" {
		return 0, fmt.Errorf("has no unit: write %[1]sG for GiB, %[1]sM for MiB or %[1]sB for bytes", number)
	}
	unit, rest := unitOf(suffix[0]), suffix[1:]
	switch {
	case suffix == "B":
		return 1, nil
	case unit > 1 && (rest == "" || rest == "I" || rest == "IB"):
		return unit, nil
	case unit > 1 && rest == "B":
		return 0, fmt.Errorf("is ambiguous, as Proxmox counts in powers of 1024: write %[1]s%[2]c or %[1]s%[2]ciB",
			number, suffix[0])
	}
	return 0, fmt.Errorf("has an unknown unit: write K, M, G or T, as in %sG", number)
}

// unitOf returns 1 for a letter that is no unit.
func unitOf(letter byte) Size { return 1 << (10 * (strings.IndexByte(unitLetters, letter) + 1)) }

// parseStoredSize reads the size option of a drive, where a bare number is bytes.
func parseStoredSize(text string) (Size, bool) {
	if !storedSize.MatchString(text) {
		return 0, false
	}
	text = strings.TrimSuffix(text, "iB")
	unit, number := unitOf(text[len(text)-1]), strings.TrimRight(text, unitLetters)
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil && Size(whole) <= math.MaxInt64/unit {
		return Size(whole) * unit, true
	}
	// The server multiplies fractions in floating point, and its result is the size.
	fraction, err := strconv.ParseFloat(number, 64)
	if bytes := fraction * float64(unit); err == nil && bytes < math.MaxInt64 {
		return Size(bytes), true
	}
	return 0, false
}

// String gives the size in the largest unit that divides it: "20G", "1536M" or "1000B". [ParseSize] reads it back.
func (s Size) String() string {
	for i := len(unitLetters) - 1; i >= 0 && s != 0; i-- {
		if unit := unitOf(unitLetters[i]); s%unit == 0 {
			return strconv.FormatInt(int64(s/unit), 10) + unitLetters[i:i+1]
		}
	}
	return strconv.FormatInt(int64(s), 10) + "B"
}

// MarshalText writes the size as [Size.String] does. A negative size is an error.
func (s Size) MarshalText() ([]byte, error) {
	if s < 0 {
		return nil, invalidf("size %s is negative", s)
	}
	return []byte(s.String()), nil
}

// UnmarshalText reads the size as [ParseSize] does. Empty text is the unset size.
func (s *Size) UnmarshalText(text []byte) error { return unmarshal(s, text, ParseSize) }

// roundUp returns the next multiple of step, or s if that would overflow.
func (s Size) roundUp(step Size) Size { return max(s, s+(step-s%step)%step) }

// unmarshal reads empty text as the zero value, so that unset fields survive a round trip.
func unmarshal[T any](into *T, text []byte, parse func(string) (T, error)) (err error) {
	var value T
	if len(text) > 0 {
		if value, err = parse(string(text)); err != nil {
			return err
		}
	}
	*into = value
	return nil
}

// Exceeds reports whether a volume of this size is larger than wanted by more than a storage adds. Storages round up:
// ZFS to 1 MiB at most, LVM to its extents, and LINSTOR gives what its metadata leaves of a further extent.
//
// So 4 MiB more is never too large. Nor is up to 32 MiB more, unless that more than doubles the size. Nor is the next
// multiple of 64, 128 or 256 MiB, if that adds at most a sixteenth.
func (s Size) Exceeds(wanted Size) bool {
	extra := s - wanted
	for extent := 64 * MiB; extent <= 256*MiB; extent *= 2 {
		if s == wanted.roundUp(extent) && extra <= wanted/16 {
			return false
		}
	}
	return extra > max(4*MiB, min(32*MiB, wanted))
}
