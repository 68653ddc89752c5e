package localserver

import "syscall"

// attributes keep Ctrl-C from the server, so that the batch in hand can finish, and end it if we are killed.
func attributes(user *syscall.Credential) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: user, Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
