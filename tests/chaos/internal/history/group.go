package history

// Turn is a member's own word that it has claimed or released a partition.
type Turn struct {
	Process   Process
	Partition int32
	At        Time
}

// Commit is a record of __consumer_offsets, for one partition of the scenario's topics.
type Commit struct {
	Partition int32
	Offset    int64
	Metadata  string      `json:",omitempty"`
	Deleted   bool        `json:",omitempty"` // a tombstone, which has no offset
	Stored    Time        // the end of the millisecond in which the coordinator wrote it
	In        Transaction `json:",omitzero"`
}

// Instance says that a process was started as a static member. The last one with that id had exited before.
type Instance struct {
	Process Process
	ID      string
	Since   Time
}

// Generation is an assignment, which the coordinator writes to __consumer_offsets before it tells the members.
type Generation struct {
	Members map[Process][]int32 `json:",omitempty"` // with the partitions of each
	Topics  map[Process][]int   `json:",omitempty"` // those that each subscribes to, by index
	Stored  Time                // the start of the millisecond in which the coordinator wrote it
}
