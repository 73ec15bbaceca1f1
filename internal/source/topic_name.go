package source

// Topic returns the name of the claim's topic.
func (c *Claim) Topic() string { return c.topic }
