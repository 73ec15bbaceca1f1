// Package serve is the HTTP server of `millrace console` and of the demo. Its errors name the command's flags.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/millrace/millrace/console"
	"github.com/millrace/millrace/internal/cli/access"
)

// No limit bounds a whole answer, since an export may take long. The listener bounds each write instead.
const (
	headerTime     = 10 * time.Second
	requestTime    = time.Minute
	stalledTime    = time.Minute
	idleTime       = 2 * time.Minute
	shutdownTime   = 2 * time.Second
	largestHeaders = 64 << 10
)

// Options say where the console is served, and to whom.
type Options struct {
	// Listen is host:port. Port 0 takes a free one.
	Listen string

	// CertFile and KeyFile are PEM files, and turn on HTTPS. An empty KeyFile means that the key is in CertFile.
	CertFile, KeyFile string

	Access access.Options
}

// Server is a checked way to serve the console. It listens only during Run.
type Server struct {
	address address
	guard   *access.Guard
	tls     *tls.Config // is nil for plain HTTP

	// Warnings say what is allowed but unsafe.
	Warnings []string
}

// New checks the options, and reads their files. It refuses any address but loopback, unless users must prove who they are.
func New(ctx context.Context, o Options) (*Server, error) {
	return newServer(ctx, o, net.DefaultResolver.LookupNetIP)
}

func newServer(ctx context.Context, o Options, lookUp resolver) (s *Server, err error) {
	s = &Server{}
	if s.address, err = resolve(ctx, o.Listen, lookUp); err != nil {
		return nil, err
	}
	if !s.address.loopback && !o.Access.NamesUsers() {
		return nil, fmt.Errorf("--listen %s can be reached from other machines, so it needs a login: give --htpasswd FILE, "+
			"or --user-header NAME with --trusted-proxy ADDRESS; or listen on 127.0.0.1, and come through an SSH tunnel", o.Listen)
	}
	if !o.Access.NamesUsers() && len(o.Access.Hosts) > 0 {
		s.Warnings = append(s.Warnings, "there is no login, so whoever reaches the console by an --allow-host name has your rights")
	}
	if s.address.name != "" {
		o.Access.Hosts = append(slices.Clone(o.Access.Hosts), s.address.name)
	}
	if s.guard, err = access.New(o.Access); err != nil {
		return nil, err
	}
	if s.tls, err = loadTLS(o.CertFile, o.KeyFile); err != nil {
		return nil, err
	}
	if s.tls == nil && !s.address.loopback {
		s.Warnings = append(s.Warnings, "the console speaks plain HTTP, so logins and payloads cross the network unencrypted; give --https-cert and --https-key")
	}
	return s, nil
}

func loadTLS(certFile, keyFile string) (*tls.Config, error) {
	switch {
	case certFile == "" && keyFile == "":
		return nil, nil
	case certFile == "":
		return nil, errors.New("--https-key needs --https-cert")
	case keyFile == "":
		keyFile = certFile
	}
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use --https-cert and --https-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}}, nil
}

// Run serves a console until ctx ends, and then returns nil. It sets the config's Identify.
// It calls ready with the console's URL once it listens. What the HTTP server logs goes to errorLog.
func (s *Server) Run(ctx context.Context, config console.Config, errorLog *ErrorLog, ready func(url string)) error {
	config.Identify = access.Identify
	pages, err := console.New(config)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.address.bind)
	if err != nil {
		return errors.Join(fmt.Errorf("%w; choose another address with --listen", err), pages.Close())
	}
	listener = stallListener{listener, stalledTime}
	scheme := "http"
	if s.tls != nil {
		scheme, listener = "https", tls.NewListener(listener, s.tls)
	}
	server := &http.Server{
		Handler: s.guard.Protect(pages), ErrorLog: log.New(errorLog, "", 0), DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: headerTime, ReadTimeout: requestTime, IdleTimeout: idleTime, MaxHeaderBytes: largestHeaders,
	}
	ready(scheme + "://" + s.address.shown(netip.MustParseAddrPort(listener.Addr().String())) + "/")

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, pages.Close(), server.Close())
	case <-ctx.Done():
	}

	// Closing the console ends the requests in progress, so Shutdown waits only for their last bytes.
	err = pages.Close()
	lastBytes, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTime)
	defer cancel()
	if server.Shutdown(lastBytes) != nil {
		err = errors.Join(err, server.Close())
	}
	if ended := <-failed; !errors.Is(ended, http.ErrServerClosed) {
		err = errors.Join(err, ended)
	}
	return err
}
