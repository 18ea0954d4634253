package sandbox

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterIP is a Service with no load balancer. Its clients run on a node that stays.
type ClusterIP struct {
	app   string
	world *World
	// turn is guarded by the world's lock.
	turn int
}

// AddClusterIP adds a Service of that type, which selects an app and has its name.
func (w *World) AddClusterIP(app string) *ClusterIP {
	_, err := w.Core.Services(w.Namespace).Create(w.ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{})
	w.check(err)
	return &ClusterIP{app: app, world: w}
}

// Request sends a request that takes so long, on a new connection, and reports whether it was answered. It works on virtual time.
func (s *ClusterIP) Request(takes time.Duration) (answered bool) {
	return s.world.answer(s.connect(), takes)
}

// Listen gives the Service an address on loopback, in a live world.
func (s *ClusterIP) Listen() string { return fmt.Sprint("127.0.0.1:", s.world.listen(s.connect)) }

func (s *ClusterIP) connect() (c connection) {
	s.world.locked(func() {
		pods, _ := s.world.backends(s.app, nil)
		c = connectTo(pods, &s.turn, nil)
	})
	return c
}
