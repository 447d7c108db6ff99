package web

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
)

// contentPolicy lets the page use its own files and nothing else, so markup that slipped in could not run.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// A Guard decides who may ask a Server.
type Guard struct {
	address netip.AddrPort
	names   []string
	token   string
}

// NewGuard returns the guard for a listener's address. A request's Host must be loopback, the
// address that it came to, or one of names, which keeps out web sites that point a name of their
// own at this machine. Off loopback it may use the machine's name. It must also bear a token, on loopback
// too, since the machine's other users may not read the trace.
func NewGuard(address netip.AddrPort, names []string) *Guard {
	g := &Guard{address: address, names: append([]string{"localhost"}, names...), token: rand.Text()}
	if !address.Addr().IsLoopback() {
		if machine, err := os.Hostname(); err == nil {
			g.names = append(g.names, machine)
		}
	}
	return g
}

// URL returns the address to open, with the token.
func (g *Guard) URL() string {
	host := g.address.Addr().Unmap().String()
	if g.address.Addr().Unmap().IsUnspecified() {
		host = g.names[len(g.names)-1]
	}
	u := url.URL{Scheme: "http", Host: net.JoinHostPort(host, fmt.Sprint(g.address.Port())), Path: "/", RawQuery: "token=" + g.token}
	return u.String()
}

// Protect returns a handler that passes on only the requests that the guard allows.
func (g *Guard) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		site := r.Header.Get("Sec-Fetch-Site")
		switch {
		case !g.isOurs(r):
			http.Error(w, "MED does not answer to this host name. To allow it, start med ui with --allow-host.", http.StatusForbidden)
		case (site == "cross-site" || site == "same-site") && r.URL.Path != "/":
			http.Error(w, "MED answers only its own page.", http.StatusForbidden)
		case !g.admits(w, r):
			http.Error(w, "This page needs a token. Open the whole address that med ui printed.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOurs leaves the port alone, as a tunnel changes it.
func (g *Guard) isOurs(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	if slices.ContainsFunc(g.names, func(name string) bool { return strings.EqualFold(name, host) }) {
		return true
	}
	address, err := netip.ParseAddr(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (address.IsLoopback() || local != nil && local.IP.Equal(address.AsSlice()))
}

// admits checks the token. The first request has it in its address, and a cookie carries it from then on.
func (g *Guard) admits(w http.ResponseWriter, r *http.Request) bool {
	cookie := &http.Cookie{Name: fmt.Sprint("med-", g.address.Port()), Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode}
	if sent, err := r.Cookie(cookie.Name); err == nil {
		cookie.Value = sent.Value
	}
	given := cmp.Or(r.URL.Query().Get("token"), cookie.Value)
	if subtle.ConstantTimeCompare([]byte(given), []byte(g.token)) != 1 {
		return false
	}
	if cookie.Value != given {
		cookie.Value = given
		http.SetCookie(w, cookie)
	}
	return true
}
