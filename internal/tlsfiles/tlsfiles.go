// Package tlsfiles reads the policy keys that name a connection's certificates.
package tlsfiles

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/keeptil/keeptil/internal/config"
)

// Files are the keys that every `tls` section has. With none, the system's authorities are trusted.
type Files struct {
	CAFile   string `json:"ca_file"`
	CertFile string `json:"cert_file"`
	KeyFile  string `json:"key_file"`
}

// Check reports the problems of the keys under path, and makes the files' paths absolute.
func (f *Files) Check(s *config.Section, path string) {
	if (f.CertFile == "") != (f.KeyFile == "") {
		s.Failf(path, "cert_file and key_file go together")
	}
	s.KeyFile(path+".ca_file", &f.CAFile)
	s.KeyFile(path+".cert_file", &f.CertFile)
	s.KeyFile(path+".key_file", &f.KeyFile)
}

// Load reads the files into a configuration.
func (f Files) Load(into *tls.Config) error {
	if f.CAFile != "" {
		pem, err := os.ReadFile(f.CAFile)
		if err != nil {
			return fmt.Errorf("tls.ca_file: %w", err)
		}
		into.RootCAs = x509.NewCertPool()
		if !into.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("tls.ca_file: %s holds no PEM certificate", f.CAFile)
		}
	}
	if f.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(f.CertFile, f.KeyFile)
		if err != nil {
			return fmt.Errorf("tls.cert_file and key_file: %w", err)
		}
		into.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// AcceptAnyName makes a client check who signed a server's certificate, and not whose name is in it. Go itself checks both or neither.
func AcceptAnyName(c *tls.Config) {
	c.InsecureSkipVerify = true
	c.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
		for _, certificate := range state.PeerCertificates[1:] { // a handshake has at least one
			options.Intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
}
