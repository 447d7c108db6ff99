package labctl

import "os"

// InUserNamespace reports whether [Rerun] started this process, or an ancestor. Its privileges then
// do not reach the machine's own network.
func InUserNamespace() bool { return os.Getenv(rerunMark) != "" }
