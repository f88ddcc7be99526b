package wire

import (
	"bytes"
	"errors"
)

// EachRow walks an array of objects without reflection or allocation, for the two replies that grow with the
// cluster. It calls field for every member and end after every object. The data must be valid JSON, as what
// encoding/json hands to an UnmarshalJSON method is.
func EachRow(data []byte, field func(key, value []byte) error, end func()) error {
	if string(data) == "null" {
		return nil
	}
	if !bytes.HasPrefix(data, []byte("[")) {
		return errors.New("a list was expected")
	}
	for data = skipSeparators(data[1:]); len(data) > 1; data = skipSeparators(data[1:]) {
		if data[0] != '{' {
			return errors.New("a list of objects was expected")
		}
		for data = skipSeparators(data[1:]); data[0] != '}'; {
			var key, value []byte
			key, data = cutValue(data)
			value, data = cutValue(data)
			if err := field(key[1:len(key)-1], value); err != nil {
				return err
			}
		}
		end()
	}
	return nil
}

func skipSeparators(data []byte) []byte {
	for len(data) > 0 && (data[0] <= ' ' || data[0] == ',' || data[0] == ':') {
		data = data[1:]
	}
	return data
}

// cutValue splits the JSON value at the start of data from the next token.
func cutValue(data []byte) (value, rest []byte) {
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
		case depth > 0:
			if c == '}' || c == ']' {
				depth--
			}
		case c <= ' ' || c == ',' || c == ':' || c == '}':
			return data[:i], skipSeparators(data[i:])
		}
	}
	return data, nil
}
