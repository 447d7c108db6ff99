package live

// OfSwitch reports whether the port is a switch's. A router knows its ports by their interfaces' names.
func (p Port) OfSwitch() bool { return p.ID != p.Interface }
