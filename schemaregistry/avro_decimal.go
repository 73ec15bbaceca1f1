package schemaregistry

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"
)

// maxDecimalDigits bounds the arithmetic that a schema or damaged bytes can ask for.
const maxDecimalDigits = 1000

// decimalType is shown as a string with every digit of its scale, which no JSON tool will round.
// Its bytes are the unscaled integer, in big-endian two's complement.
type decimalType struct {
	precision, scale int
	fixed            bool
	size             int // The size is that of a fixed.
}

func (d decimalType) show(out []byte, value any) ([]byte, error) {
	data, _ := value.([]byte)
	if len(data) == 0 || len(data) > maxDecimalDigits {
		return nil, fmt.Errorf("%d bytes are not a decimal", len(data))
	}
	out = append(out, '"')
	n := new(big.Int).SetBytes(data)
	if data[0] >= 0x80 {
		out = append(out, '-')
		n.Sub(modulus(len(data)), n)
	}
	digits := n.String()
	digits = strings.Repeat("0", max(d.scale+1-len(digits), 0)) + digits
	point := len(digits) - d.scale
	out = append(out, digits[:point]...)
	if d.scale > 0 {
		out = append(append(out, '.'), digits[point:]...)
	}
	return append(out, '"'), nil
}

var decimalText = regexp.MustCompile(`^(-?)(\d+)(?:\.(\d+))?$`)

func (d decimalType) read(value any) (any, error) {
	text, _ := value.(string)
	if number, ok := value.(json.Number); ok {
		text = string(number)
	}
	parts := decimalText.FindStringSubmatch(text)
	if parts == nil {
		return nil, wrongValue(`a decimal such as "12.50"`, value)
	}
	sign, whole, fraction := parts[1], strings.TrimLeft(parts[2], "0"), strings.TrimRight(parts[3], "0")
	if len(whole) > d.precision-d.scale || len(fraction) > d.scale {
		return nil, wrongValue(fmt.Sprintf("at most %d digits before the point and %d after it", d.precision-d.scale, d.scale), value)
	}
	n, _ := new(big.Int).SetString(sign+"0"+whole+fraction+strings.Repeat("0", d.scale-len(fraction)), 10)

	size := n.BitLen()/8 + 1
	if n.Sign() < 0 {
		size = new(big.Int).Not(n).BitLen()/8 + 1
	}
	if d.fixed {
		if size > d.size {
			return nil, wrongValue(fmt.Sprintf("a decimal that fits %d bytes", d.size), value)
		}
		size = d.size
	}
	return n.Mod(n, modulus(size)).FillBytes(make([]byte, size)), nil
}

// modulus returns how many values size bytes can have.
func modulus(size int) *big.Int {
	return new(big.Int).Lsh(big.NewInt(1), uint(8*size))
}
