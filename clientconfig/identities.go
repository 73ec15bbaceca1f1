package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// identities pairs each key with its certificate, in whatever order the store has them.
func (s store) identities(keyPassword string) (identities []tls.Certificate, failure error) {
	switch {
	case len(s.keys) == 0:
		return nil, errors.New("there is no private key")
	case len(s.certificates) == 0:
		return nil, errors.New("there is no certificate")
	}
	for _, key := range s.keys {
		identity, err := s.identity(key, keyPassword)
		if err != nil {
			failure = err
			continue
		}
		identities = append(identities, identity)
	}
	if identities == nil {
		return nil, failure
	}
	return identities, nil
}

func (s store) identity(key storedKey, keyPassword string) (tls.Certificate, error) {
	private, chain, err := key(keyPassword)
	if err != nil {
		return tls.Certificate{}, err
	}
	if chain == nil {
		if chain = s.chainOf(private); chain == nil {
			return tls.Certificate{}, errors.New("the private key does not match the certificate")
		}
	}
	identity := tls.Certificate{PrivateKey: private, Leaf: chain[0]}
	for _, certificate := range chain {
		identity.Certificate = append(identity.Certificate, certificate.Raw)
	}
	return identity, nil
}

// chainOf returns the key's certificate, and then each one's issuer as far as the store has it. Java's
// brokers refuse a chain in another order, or with a stranger in it. It returns nil if no certificate is the key's.
func (s store) chainOf(private crypto.PrivateKey) (chain []*x509.Certificate) {
	signer, ok := private.(crypto.Signer)
	if !ok {
		return nil
	}
	next := slices.IndexFunc(s.certificates, func(certificate *x509.Certificate) bool {
		public, ok := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	for next >= 0 {
		last := s.certificates[next]
		chain = append(chain, last)
		next = slices.IndexFunc(s.certificates, func(issuer *x509.Certificate) bool {
			return bytes.Equal(issuer.RawSubject, last.RawIssuer) && !slices.ContainsFunc(chain, issuer.Equal)
		})
	}
	return chain
}
