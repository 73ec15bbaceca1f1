package commit

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/millrace/millrace/internal/offsets"
)

// The fuzzer cannot guess a checksum, so it also gets to choose runs that are then sealed.
func FuzzDecodeMetadata(f *testing.F) {
	f.Add(int64(3), "millrace/1;partitions=8;acks=3:Sg:00000000", []byte{0x4a})
	f.Add(int64(0), "millrace/1;acks=::", []byte{0x80, 0, 0, 0, 0, 0, 0, 0x01, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xfc})
	f.Add(int64(9), "millrace/1;topic=N3hFqJ0dR5y0m1nVb2c3Xw:0badcafe;epoch=3:5:12", []byte{0x4a})
	f.Add(int64(9), "millrace/1;partitions=0;pattern=0badcafe:1798279200000", []byte{0x4a})
	f.Add(int64(math.MaxInt64), "", []byte{0xff})
	f.Fuzz(func(t *testing.T, base int64, metadata string, runs []byte) {
		base &= math.MaxInt64
		for _, metadata := range []string{metadata, metadataFormat + ";" + acksField + sealRuns(base, runs)} {
			commit := decodeMetadata(base, metadata)
			acks := commit.Acks
			require.LessOrEqual(t, len(acks), 3*len(metadata))
			at := base - 1
			for _, r := range acks {
				require.True(t, at < r.From && r.From < r.To)
				at = r.To
			}
			again := encodeMetadata(commit, metadataLimit)
			require.LessOrEqual(t, len(again), metadataLimit)
			if same := decodeMetadata(base, again); len(metadata) < metadataLimit-metadataFrame {
				require.Equal(t, commit.Commit, same.Commit)
			}
		}
	})
}

func TestAbsurdMetadataCostsLittle(t *testing.T) {
	huge := encodeMetadata(Commit{Began: Beginning{Partitions: UnknownCount}, Commit: offsets.Commit{Acks: []offsets.Range{{From: 1, To: 1 << 62}}}}, metadataLimit)
	long := metadataFormat + ";" + acksField + sealRuns(0, []byte(strings.Repeat("\xff", 1<<20)))
	require.Less(t, testing.AllocsPerRun(1, func() {
		some := decodeMetadata(0, huge)
		none := decodeMetadata(0, long)
		require.True(t, len(some.Acks) == 1 && none.Acks == nil)
	}), 30.0)
}

func TestRequestTakesNoRoomFromTheAcks(t *testing.T) {
	const offset = 1e14 - 1e6 // It has 14 digits.
	c := Commit{Commit: offsets.Commit{Offset: offset}, Began: Beginning{Partitions: 999_999, Pattern: Pattern{Checksum: math.MaxUint32, Since: 1<<43 - 1}}}
	for i := range int64(c.Began.AcksBudget()/2 - 1) {
		c.Acks = append(c.Acks, offsets.Range{From: c.Offset + 2*i + 1, To: c.Offset + 2*i + 2})
	}
	c.Log = offsets.Log{Topic: offsets.Topic{ID: "N3hFqJ0dR5y0m1nVb2c3Xw"}}.With(offsets.Epoch{Number: 999_999, From: c.Offset, To: c.End()})
	c.Request = "ABCDEFGH234"
	require.Equal(t, c, decodeMetadata(c.Offset, encodeMetadata(c, metadataLimit)))
}

func TestFullestMetadataFitsTheLimit(t *testing.T) {
	c := offsets.Commit{Offset: 1 << 62}
	for i := range int64(20_000) {
		c.Acks = append(c.Acks, offsets.Range{From: c.Offset + 2*i, To: c.Offset + 2*i + 1})
	}
	c.Log = offsets.Log{Topic: offsets.Topic{ID: "N3hFqJ0dR5y0m1nVb2c3Xw"}}.With(offsets.Epoch{Number: math.MaxInt32, From: c.Offset, To: c.End()})
	for _, pattern := range []Pattern{{}, {Checksum: math.MaxUint32, Since: 1<<43 - 1}} {
		began := Beginning{Partitions: math.MaxInt32 - 1, Pattern: pattern}
		metadata := encodeMetadata(Commit{Commit: c, Began: began}, metadataLimit)
		require.LessOrEqual(t, len(metadata), metadataLimit)
		read := decodeMetadata(c.Offset, metadata)
		same := read.Began
		require.Equal(t, began, same)
		require.GreaterOrEqual(t, len(read.Acks), began.AcksBudget()/2)
		require.LessOrEqual(t, len(read.Acks), acksBudget/2)
		require.Equal(t, c.Log.Below(read.End()), read.Log)
	}
}
