package kernels

var Registry = registry
