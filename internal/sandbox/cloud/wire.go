package cloud

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

type request struct {
	Call
	*http.Request
	body []byte
	form url.Values
}

// reply is written after the cloud's lock has been released.
type reply func(http.ResponseWriter)

// SignedFor returns the service that a request is signed for, or nothing if it is not a request to AWS.
func SignedFor(req *http.Request) string {
	credential := req.Header.Get("Authorization")
	if credential == "" {
		credential = req.URL.Query().Get("X-Amz-Credential")
	}
	scope, _, signed := strings.Cut(credential, "/aws4_request")
	if !signed {
		return ""
	}
	return scope[strings.LastIndex(scope, "/")+1:]
}

func parse(req *http.Request) (*request, error) {
	service := SignedFor(req)
	if service == "" {
		return nil, errors.New("the request is not signed")
	}
	body, err := io.ReadAll(req.Body)
	r := &request{Call: Call{At: time.Now(), Service: service}, Request: req, body: body}
	switch target := req.Header.Get("X-Amz-Target"); {
	case err != nil:
	case target != "":
		_, r.Action, _ = strings.Cut(target, ".")
	case r.Service == "s3":
		r.Action = s3Action(req)
	case r.Service == "eks":
		r.Action = "DescribeCluster"
	case r.Service == "lambda":
		r.Action = map[string]string{http.MethodGet: "GetFunctionConfiguration", http.MethodPost: "Invoke"}[req.Method]
	default:
		r.form, err = url.ParseQuery(string(body))
		r.Action = r.form.Get("Action")
		r.Instance = r.form.Get("InstanceId")
	}
	if r.Service == "elasticloadbalancing" {
		r.Service = map[string]string{"2012-06-01": "elb", "2015-12-01": "elbv2"}[r.form.Get("Version")]
		r.Targets = append(r.list("Instances.member.%d.InstanceId"), r.list("Targets.member.%d.Id")...)
	}
	return r, err
}

// list reads a list of the Query protocol, whose members' names have a %d.
func (r *request) list(pattern string) (values []string) {
	for i := 1; r.form.Has(fmt.Sprintf(pattern, i)); i++ {
		values = append(values, r.form.Get(fmt.Sprintf(pattern, i)))
	}
	return values
}

// page returns the part of items that a paged call asks for, and the token of the next.
func page[T any](items []T, token, size string, defaultSize int) (part []T, next string) {
	from, _ := strconv.Atoi(token)
	n, err := strconv.Atoi(size)
	if err != nil {
		n = defaultSize
	}
	from = min(from, len(items))
	if from+n < len(items) {
		return items[from : from+n], strconv.Itoa(from + n)
	}
	return items[from:], ""
}

type xmlTag struct{ Key, Value string }

func xmlTags(tags map[string]string) (list []xmlTag) {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, xmlTag{key, tags[key]})
	}
	return list
}

// result is a reply of the Query protocol.
func result[T any](r *request, value T) (reply, *Fault) {
	return func(w http.ResponseWriter) {
		fmt.Fprintf(w, "<%sResponse>", r.Action)
		writeXML(w, r.Action+"Result", value)
		fmt.Fprintf(w, "</%sResponse>", r.Action)
	}, nil
}

// document is a reply in plain XML, as EC2 and S3 give.
func document[T any](root string, value T) (reply, *Fault) {
	return func(w http.ResponseWriter) { writeXML(w, root, value) }, nil
}

func writeXML[T any](w io.Writer, root string, value T) {
	_ = xml.NewEncoder(w).EncodeElement(value, xml.StartElement{Name: xml.Name{Local: root}})
}

func jsonReply[T any](value T) (reply, *Fault) {
	return func(w http.ResponseWriter) { _ = json.NewEncoder(w).Encode(value) }, nil
}

func (r *request) fail(w http.ResponseWriter, f *Fault) {
	type detail struct{ Code, Message string }
	w.Header().Set("X-Amzn-Errortype", f.Code)
	w.WriteHeader(f.Status)
	switch d := (detail{f.Code, f.Message}); {
	case r.Service == "s3":
		writeXML(w, "Error", d)
	case r.Service == "ec2":
		writeXML(w, "Response", struct {
			Error detail `xml:"Errors>Error"`
		}{d})
	case r.form != nil:
		writeXML(w, "ErrorResponse", struct{ Error detail }{d})
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"__type": f.Code, "message": f.Message})
	}
}
