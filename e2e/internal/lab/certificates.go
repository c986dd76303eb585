package lab

import (
	"context"
	"crypto/x509/pkix"
	"encoding/base64"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// IssueCertificates does cert-manager's work once: each Certificate gets a self-signed Secret,
// and the webhooks and CRDs that ask for its CA get that.
func (l *Lab) IssueCertificates(ctx context.Context) error {
	certificates, err := l.list(ctx, schema.GroupVersionKind{Group: "cert-manager.io", Version: "v1", Kind: "Certificate"}, "")
	if err != nil {
		return err
	}
	for _, certificate := range certificates {
		name, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
		dnsNames, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: certificate.GetNamespace(), Name: name}}
		if certificate.GetNamespace() == "cert-manager-test" || l.Management.Get(ctx, client.ObjectKeyFromObject(secret), secret) == nil {
			continue
		}
		pair, err := issue(nil, pkix.Name{CommonName: name}, dnsNames...)
		if err != nil {
			return err
		}
		if err := l.injectCA(ctx, client.ObjectKeyFromObject(&certificate), pair.certificate); err != nil {
			return err
		}
		secret.Type = corev1.SecretTypeTLS
		secret.Data = map[string][]byte{"ca.crt": pair.certificate, corev1.TLSCertKey: pair.certificate, corev1.TLSPrivateKeyKey: pair.key}
		if err := l.Management.Create(ctx, secret); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) injectCA(ctx context.Context, certificate client.ObjectKey, ca []byte) error {
	for _, kind := range []schema.GroupVersionKind{
		admissionv1.SchemeGroupVersion.WithKind("MutatingWebhookConfiguration"),
		admissionv1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"),
		apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"),
	} {
		objects, err := l.list(ctx, kind, "")
		if err != nil {
			return err
		}
		for _, o := range objects {
			if o.GetAnnotations()["cert-manager.io/inject-ca-from"] != certificate.String() {
				continue
			}
			patch := client.MergeFrom(o.DeepCopy())
			for _, config := range clientConfigs(&o) {
				config["caBundle"] = base64.StdEncoding.EncodeToString(ca)
			}
			if err := l.Management.Patch(ctx, &o, patch); err != nil {
				return err
			}
		}
	}
	return nil
}

func clientConfigs(o *unstructured.Unstructured) []map[string]any {
	webhooks, _ := o.Object["webhooks"].([]any)
	if conversion, found, _ := unstructured.NestedFieldNoCopy(o.Object, "spec", "conversion", "webhook"); found {
		webhooks = []any{conversion}
	}
	var configs []map[string]any
	for _, webhook := range webhooks {
		configs = append(configs, webhook.(map[string]any)["clientConfig"].(map[string]any))
	}
	return configs
}

func (l *Lab) list(ctx context.Context, kind schema.GroupVersionKind, namespace string) ([]unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	err := l.Management.List(ctx, list, client.InNamespace(namespace))
	return list.Items, err
}
