package routing

import "errors"

// Resolve works out what the kernel would make of an update on the router that d describes. The
// updates that it returns are exact: their operations are Replace, Append, Prepend and Delete, and
// what they delete is as d holds it. The error says why the kernel would refuse the update. An
// update that is not Typed is returned as it is.
func (d *Dump) Resolve(u Update) ([]Update, error) {
	return nil, errors.ErrUnsupported
}
