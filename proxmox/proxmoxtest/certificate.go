package proxmoxtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"time"
)

// issue makes a key and its certificate, self-signed when there is no issuer. Real nodes use RSA, whose keys take a
// thousand times longer to make.
func issue(template *x509.Certificate, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(2, 0, 0)
	template.BasicConstraintsValid = true
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, &key.PublicKey, issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func newAuthority() (*tls.Certificate, error) {
	return issue(&x509.Certificate{
		Subject: pkix.Name{
			CommonName: "Proxmox Virtual Environment", OrganizationalUnit: []string{rand.Text()},
			Organization: []string{"PVE Cluster Manager CA"},
		},
		IsCA: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
}

// newCertificate names what a real node's does: the node, its address and localhost.
func (n *node) newCertificate(issuer *tls.Certificate) (*tls.Certificate, error) {
	return issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: n.Name + ".test", OrganizationalUnit: []string{"PVE Cluster Node"}},
		DNSNames:    []string{"localhost", n.Name, n.Name + ".test"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback, n.ip.AsSlice()},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, issuer)
}

func fingerprint(cert *tls.Certificate) string {
	return strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(cert.Leaf.Raw)), " ", ":")
}

func encodePEM(cert *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Leaf.Raw})
}

// CAPEM returns the certificate of the cluster's own authority, which signed those of the nodes.
func (c *Cluster) CAPEM() []byte { return encodePEM(c.authority) }

// Fingerprint returns the SHA-256 fingerprint that the cluster lists for a node, or nothing for an unknown node.
func (c *Cluster) Fingerprint(node string) string {
	c.enter()
	defer c.leave()
	if n := c.node(node); n != nil {
		return fingerprint(n.listed)
	}
	return ""
}

// RenewCertificate gives a node a new certificate from the cluster's authority, and closes its connections.
func (c *Cluster) RenewCertificate(nodeName string) error {
	return c.changeNode(nodeName, func(n *node) error {
		cert, err := n.newCertificate(c.authority)
		if err == nil {
			n.listed, n.served = cert, cert
			n.disconnect()
		}
		return err
	})
}

// Impersonate makes a node's address show a self-signed certificate that the cluster does not list, as a stranger at
// that address would. [Cluster.RenewCertificate] ends it.
func (c *Cluster) Impersonate(nodeName string) error {
	return c.changeNode(nodeName, func(n *node) error {
		cert, err := n.newCertificate(nil)
		if err == nil {
			n.served = cert
			n.disconnect()
		}
		return err
	})
}

func (c *Cluster) certificateInfo(r *request) (any, error) {
	describe := func(file string, cert *tls.Certificate) object {
		leaf, names := cert.Leaf, []string{}
		for _, ip := range leaf.IPAddresses {
			names = append(names, ip.String())
		}
		return object{
			"filename": file, "fingerprint": fingerprint(cert), "pem": string(encodePEM(cert)),
			"subject": "/CN=" + leaf.Subject.CommonName, "issuer": "/CN=" + leaf.Issuer.CommonName,
			"notbefore": leaf.NotBefore.Unix(), "notafter": leaf.NotAfter.Unix(), "san": append(names, leaf.DNSNames...),
			"public-key-type": "id-ecPublicKey", "public-key-bits": 256,
		}
	}
	return []object{describe("pve-root-ca.pem", c.authority), describe("pve-ssl.pem", r.node.listed)}, nil
}
