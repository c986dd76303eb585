package teststore

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Credentials returns the Secret with which a KopsManagedControlPlane opens the server.
func (s *S3) Credentials(namespace, name string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		StringData: map[string]string{"accessKeyID": AccessKeyID, "secretAccessKey": SecretAccessKey, "endpoint": s.Endpoint},
	}
}
