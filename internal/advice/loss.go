package advice

// Loss says what to do about an upstream that loses queries, in full sentences.
func Loss(onlyWhenBusy bool, place Place) string {
	switch {
	case onlyWhenBusy && place == InKubernetes:
		return rateLimit + "Raise the limit, or send it less: cache for longer, put replicas on more nodes, or lower ndots in busy pods."
	case onlyWhenBusy:
		return rateLimit + "Raise the limit, or send it less, as with a longer cache."
	case place == InKubernetes:
		return "Check that server's load, the network on the way, and whether the conntrack table of this pod's node is full."
	}
	return "Check that server's load, the network on the way, and whether a firewall's connection table is full."
}

const rateLimit = "It loses them only at higher rates, which points to a resolver's rate limit, such as AWS's 1,024 packets a second for each network interface. "
