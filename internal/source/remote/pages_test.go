package remote

import "testing"

func TestHubAddressFor(t *testing.T) {
	t.Setenv("HF_ENDPOINT", "https://mirror.example/")
	for location, want := range map[string]string{
		"a/b-1.5":                        "hf://a/b-1.5",
		"a/b@v2":                         "hf://a/b@v2",
		"https://huggingface.co/a/b/":    "hf://a/b",
		"https://hf.co/a/b?library=peft": "hf://a/b",
		"hf.co/a/b/tree/main":            "hf://a/b",
		"https://huggingface.co/a/b/tree/refs%2Fpr%2F1/unet/": "hf://a/b@refs%2Fpr%2F1/unet",
		"https://huggingface.co/datasets/a/b/blob/v1/x/m.npz": "hf://datasets/a/b@v1/x/m.npz",
		"https://mirror.example/a/b/blob/main/m.gguf":         "hf://a/b/m.gguf",
		"https://huggingface.co/a/b/resolve/main/m.gguf":      "",
		"https://huggingface.co/gpt2/resolve/main/m.gguf":     "",
		"https://example.com/a/b":                             "",
		"hf://a/b":                                            "",
		"./a":                                                 "",
		"a/b/":                                                "",
		"a/b/c":                                               "",
	} {
		if got := HubAddressFor(location); got != want {
			t.Errorf("%s: got %q, want %q", location, got, want)
		}
	}
}
