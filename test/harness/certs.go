package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Cert is a self-signed certificate, so File is also its CA.
type Cert struct{ File, KeyFile string }

// NewCert makes a certificate for servers and clients, valid for these names and addresses until notAfter.
// Its subject is in Kubernetes' administrators' group.
func NewCert(t testing.TB, notAfter time.Time, hosts ...string) Cert {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "test-" + rand.Text(), Organization: []string{"system:masters"}},
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: notAfter, IsCA: true, BasicConstraintsValid: true,
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	require.NoError(t, err)
	dir := t.TempDir()
	return Cert{
		WriteFile(t, dir, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))),
		WriteFile(t, dir, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))),
	}
}

// Tomorrow is an end of validity that no test reaches.
func Tomorrow() time.Time { return time.Now().Add(24 * time.Hour) }

// TrustEnv returns the variable that makes the certificate a server's system CA. Go ignores it on macOS.
func (c Cert) TrustEnv(t testing.TB) string {
	t.Helper()
	if runtime.GOOS == "darwin" {
		Missing(t, "SSL_CERT_FILE, which Go ignores on macOS")
	}
	return "SSL_CERT_FILE=" + c.File
}
