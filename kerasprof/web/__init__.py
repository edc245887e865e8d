"""The pages that TensorBoard's tab and the one-file report share. docs/browser.md describes them."""
