package cloudinit

// The limits, for the tests that go up to them.
const (
	MaxDepth         = maxDepth
	MaxSeedBytes     = maxSeedBytes
	MaxUserDataBytes = maxUserDataBytes
)
