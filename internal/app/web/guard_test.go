package web

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

// ask hands a request straight to a handler, as if it had come to an address.
func ask(handler http.Handler, local netip.AddrPort, method, target string, header http.Header) *httptest.ResponseRecorder {
	ctx := context.WithValue(context.Background(), http.LocalAddrContextKey, net.TCPAddrFromAddrPort(local))
	request, response := httptest.NewRequestWithContext(ctx, method, target, nil), httptest.NewRecorder()
	request.Header = header
	handler.ServeHTTP(response, request)
	return response
}

func TestLoopback(t *testing.T) {
	local := netip.MustParseAddrPort("127.0.0.1:8653")
	guard := NewGuard(local, []string{"noc.example"})
	if got := guard.URL(); got != "http://127.0.0.1:8653/?token="+guard.token {
		t.Errorf("the address is %s", got)
	}
	handler := guard.Protect(serve(t, reroute).server)
	for _, c := range []struct {
		method, target, site string
		status               int
	}{
		{"GET", "http://127.0.0.1:8653/", "", 200},
		{"GET", "http://LocalHost:9000/api/outline", "same-origin", 200},
		{"GET", "http://[::1]:8653/main.js", "", 200},
		{"GET", "http://noc.example/", "cross-site", 200}, // a link that was passed on
		{"GET", "http://other.example:8653/", "", 403},
		{"GET", "http://localhost.other.example/api/outline", "", 403},
		{"GET", "http://192.0.2.1:8653/api/outline", "", 403},
		{"GET", "http://localhost/api/outline", "cross-site", 403},
		{"POST", "http://localhost/api/moment", "", 405},
		{"PUT", "http://localhost/main.js", "", 405},
		{"GET", "http://localhost/package.json", "", 404},
		{"GET", "http://localhost/api/moment?at=@999999", "", 200}, // the answer says that it is refused
		{"GET", "http://localhost/api/moment?at=1970-01-01T00:00:00Z&events=-99999999&changes=99999999&node=A&offset=-5", "", 200},
		{"GET", "http://localhost/api/density?from=end&until=start", "", 400},
		{"GET", "http://localhost/api/density?from=start&until=end&parts=99999999999", "", 200},
		{"GET", "http://localhost/api/packet?from=nobody&to=192.0.2.1", "", 400},
	} {
		response := ask(handler, local, c.method, c.target, http.Header{"Sec-Fetch-Site": {c.site}, "Cookie": {"med-8653=" + guard.token}})
		if response.Code != c.status || !strings.Contains(response.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s %s: %d %.200s, want %d under a content policy", c.method, c.target, response.Code, response.Body, c.status)
		}
	}
}

func TestEveryAddressNeedsTheToken(t *testing.T) {
	local := netip.MustParseAddrPort("192.0.2.1:8653")
	for _, listening := range []string{"192.0.2.1:8653", "0.0.0.0:8653", "[::]:8653", "127.0.0.1:8653"} {
		guard := NewGuard(netip.MustParseAddrPort(listening), nil)
		handler := guard.Protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		token := must(url.Parse(guard.URL())).Query().Get("token")
		first := ask(handler, local, "GET", guard.URL(), http.Header{})
		if first.Code != http.StatusOK || len(token) < 20 {
			t.Fatalf("%s: status %d", guard.URL(), first.Code)
		}
		cookie, _, _ := strings.Cut(first.Header().Get("Set-Cookie"), ";")
		for _, c := range []struct {
			target, cookie string
			status         int
		}{
			{"http://192.0.2.1:8653/api/outline", cookie, 200},
			{"http://192.0.2.1:8653/?token=" + token, "med-8653=old", 200},
			{"http://192.0.2.1:8653/", "", 401},
			{"http://localhost:8653/api/outline", "", 401},
			{"http://192.0.2.1:8653/api/outline?token=" + token[1:], "", 401},
			{"http://192.0.2.1:8653/main.js", "med-8653=", 401},
			{"http://other.example:8653/?token=" + token, "", 403},
		} {
			if got := ask(handler, local, "GET", c.target, http.Header{"Cookie": {c.cookie}}).Code; got != c.status {
				t.Errorf("on %s, %s with cookie %q: %d, want %d", listening, c.target, c.cookie, got, c.status)
			}
		}
	}
}
