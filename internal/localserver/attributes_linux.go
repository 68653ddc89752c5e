package localserver

import "syscall"

// attributes put the server in its own process group, so that Ctrl-C does not stop it under a batch that is
// still being finished. They also have the kernel kill it if this process is killed.
func attributes(user *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: user, Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
