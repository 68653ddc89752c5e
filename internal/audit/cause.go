package audit

import (
	"slices"
	"strings"
	"syscall"
)

// knownCauses are phrases that tell what went wrong, and name nothing.
var knownCauses = func() []string {
	causes := []string{
		// keeptil's own
		"archiving", "gap in archive", "clock skew", "the lease on this store", "interrupted", "does not verify", "cannot be looked at",
		"was withdrawn", "is not set", "unknown key", "needs a restart", "no worker has polled", "did not take effect",
		// the network's
		"no such host", "i/o timeout", "deadline exceeded", "unexpected EOF", "failed to verify certificate", "server selection error", "no servers available",
		// the servers'
		"authentication failed", "Authentication failed", "Authorization Violation", "Access denied", "AccessDenied", "WRONGPASS", "NOAUTH", "NOPERM",
		"OOM command not allowed", "lock timeout", "deadlock detected", "database is locked", "does not exist",
	}
	// The system's, such as "connection refused" and "no space left on device".
	for errno := syscall.Errno(1); errno < 256; errno++ {
		if !strings.HasPrefix(errno.Error(), "errno ") {
			causes = append(causes, errno.Error())
		}
	}
	return causes
}()

// Cause stands for an error's text in what is signed or sent away. A server or a library can quote any key, path or document
// in any form, so nothing is copied from the text. The answer is made of the known phrases that it has, if any.
func Cause(text string) string {
	found := slices.DeleteFunc(slices.Clone(knownCauses), func(cause string) bool { return !strings.Contains(text, cause) })
	if len(found) == 0 {
		return "the error is left out, since it may name items"
	}
	slices.SortStableFunc(found, func(a, b string) int { return strings.Index(text, a) - strings.Index(text, b) })
	return strings.Join(found, ", ") + " (the rest of the error is left out, since it may name items)"
}
