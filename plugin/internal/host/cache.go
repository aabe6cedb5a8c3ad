package host

import (
	"reflect"

	"github.com/miekg/dns"
)

// HasStaleAnswer reports whether the query comes from a cache with `serve_stale verify`, which gives the client an
// expired answer as soon as the query fails. Only its writer shows that, under those of later plugins: TestStaleAnswers.
func HasStaleAnswer(w dns.ResponseWriter) bool {
	for writer := reflect.Indirect(reflect.ValueOf(w)); writer.Kind() == reflect.Struct; {
		if writer.Type().String() == "cache.verifyStaleResponseWriter" {
			return true
		}
		if writer = writer.FieldByName("ResponseWriter"); writer.Kind() == reflect.Interface {
			writer = writer.Elem()
		}
		writer = reflect.Indirect(writer)
	}
	return false
}
