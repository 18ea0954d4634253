package apiserver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

var protobufCodec = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

// answersInProtobuf reports whether the client prefers protobuf and the kind is built in, as a real server requires. It sets the header.
func answersInProtobuf(w http.ResponseWriter, r *http.Request, c Call) bool {
	if _, builtIn := kinds[c.Resource]; !builtIn || !strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		return false
	}
	w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
	return true
}

func writeList(w http.ResponseWriter, r *http.Request, c Call, items []stored, info metav1.ListMeta) error {
	gvk := kinds[c.Resource]
	if !answersInProtobuf(w, r, c) {
		encoded := make([][]byte, len(items))
		for i, o := range items {
			encoded[i] = o.json
		}
		fmt.Fprintf(w, `{"kind":"%sList","apiVersion":%q,"metadata":{"resourceVersion":%q,"continue":%q},"items":[%s]}`,
			cmp.Or(gvk.Kind, "Machine"), strings.TrimPrefix(c.Group+"/"+c.Version, "/"),
			info.ResourceVersion, info.Continue, bytes.Join(encoded, []byte(",")))
		return nil
	}
	gvk.Kind += "List"
	list, err := scheme.Scheme.New(gvk)
	if err != nil {
		return err
	}
	objects := make([]runtime.Object, len(items))
	for i, o := range items {
		objects[i] = o.object
	}
	if err := meta.SetList(list, objects); err != nil {
		return err
	}
	accessor, err := meta.ListAccessor(list)
	if err != nil {
		return err
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	accessor.SetResourceVersion(info.ResourceVersion)
	accessor.SetContinue(info.Continue)
	return protobufCodec.Encode(list, w)
}

func writeEvent(w io.Writer, e event, inProtobuf bool) {
	if !inProtobuf {
		fmt.Fprintf(w, `{"type":%q,"object":%s}`+"\n", e.kind, e.json)
		return
	}
	// A stored object has been through a codec already, and a write fails only when the client has gone.
	raw, _ := runtime.Encode(protobufCodec, e.object)
	frame, _ := (&metav1.WatchEvent{Type: string(e.kind), Object: runtime.RawExtension{Raw: raw}}).Marshal()
	_, _ = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)) //nolint:gosec // no object is near 4 GB
}
