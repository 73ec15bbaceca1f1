package schemaregistry

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/avro"
	"github.com/twmb/avro/atype"
)

// logicalType gives a readable form to an Avro integer or to bytes. Its methods are those of avroType.
type logicalType interface {
	show(out []byte, value any) ([]byte, error)
	read(value any) (any, error)
}

// logicalTypeOf returns nil for a node that is shown as its underlying type.
func logicalTypeOf(node *avro.SchemaNode) logicalType {
	switch {
	case !node.OkLogicalType():
		return nil
	case node.LogicalType == atype.Decimal && node.Precision <= maxDecimalDigits:
		return decimalType{precision: node.Precision, scale: node.Scale, fixed: node.Type == atype.Fixed, size: node.Size}
	case node.LogicalType == atype.UUID && node.Type == atype.Fixed:
		return uuidType{}
	}
	return timeTypes[node.LogicalType]
}

type uuidType struct{}

func (uuidType) show(out []byte, value any) ([]byte, error) {
	data, _ := value.([]byte)
	id, err := uuid.FromBytes(data)
	return appendString(out, id.String()), err
}

func (uuidType) read(value any) (any, error) {
	text, _ := value.(string)
	id, err := uuid.Parse(text)
	if err != nil {
		return nil, wrongValue("a UUID", value)
	}
	return id[:], nil
}

// timeType is a count of units since 1970 or since midnight. A count that the layout cannot express is shown as a number.
type timeType struct {
	unit   time.Duration
	layout string
	bits   int
}

const (
	day         = 24 * time.Hour
	clockLayout = "15:04:05.999999999"
	localLayout = time.DateOnly + "T" + clockLayout
)

var timeTypes = map[string]logicalType{
	atype.Date:                 timeType{day, time.DateOnly, 32},
	atype.TimeMillis:           timeType{time.Millisecond, clockLayout, 32},
	atype.TimeMicros:           timeType{time.Microsecond, clockLayout, 64},
	atype.TimestampMillis:      timeType{time.Millisecond, time.RFC3339Nano, 64},
	atype.TimestampMicros:      timeType{time.Microsecond, time.RFC3339Nano, 64},
	atype.TimestampNanos:       timeType{time.Nanosecond, time.RFC3339Nano, 64},
	atype.LocalTimestampMillis: timeType{time.Millisecond, localLayout, 64},
	atype.LocalTimestampMicros: timeType{time.Microsecond, localLayout, 64},
	atype.LocalTimestampNanos:  timeType{time.Nanosecond, localLayout, 64},
}

func (t timeType) show(out []byte, value any) ([]byte, error) {
	count, ok := value.(int64)
	if !ok {
		count = int64(value.(int32))
	}
	moment, ok := t.moment(count)
	if !ok {
		return strconv.AppendInt(out, count, 10), nil
	}
	return append(moment.AppendFormat(append(out, '"'), t.layout), '"'), nil
}

// beyondNanoseconds matches the digits that time.Parse would drop.
var beyondNanoseconds = regexp.MustCompile(`[.,]\d{9}0*[1-9]`)

func (t timeType) read(value any) (any, error) {
	if _, ok := value.(json.Number); ok {
		return readInteger(value, t.bits)
	}
	text, _ := value.(string)
	moment, err := time.Parse(t.layout, text)
	if err != nil {
		return nil, wrongValue(fmt.Sprintf("the form %q", time.Date(2030, 12, 31, 23, 59, 0, 0, time.UTC).Format(t.layout)), value)
	}
	if t.layout == clockLayout {
		moment = moment.AddDate(1970, 0, 0)
	}
	count := t.count(moment)
	if back, ok := t.moment(count); !ok || !back.Equal(moment) || beyondNanoseconds.MatchString(text) {
		return nil, wrongValue(fmt.Sprintf("a time in the type's range, in steps of %s", t.unit), value)
	}
	return count, nil
}

// moment returns false for a count outside the years 1 to 9999 or, for a time of day, outside the day.
func (t timeType) moment(count int64) (time.Time, bool) {
	var seconds, nanos int64
	if t.unit == day {
		seconds = count * int64(day/time.Second)
	} else {
		perSecond := int64(time.Second / t.unit)
		seconds, nanos = count/perSecond, count%perSecond*int64(t.unit)
	}
	moment := time.Unix(seconds, nanos).UTC()
	if t.layout == clockLayout {
		return moment, count >= 0 && count < int64(day/t.unit)
	}
	return moment, moment.Year() >= 1 && moment.Year() <= 9999
}

// count rounds down, and overflows for a moment outside the type's range.
func (t timeType) count(moment time.Time) int64 {
	if t.unit == day {
		return moment.Unix() / int64(day/time.Second)
	}
	return moment.Unix()*int64(time.Second/t.unit) + int64(moment.Nanosecond())/int64(t.unit)
}
