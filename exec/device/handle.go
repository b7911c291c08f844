package device

// Handle carries a Device through the public API without showing its methods.
// A device package embeds it in its own public type.
type Handle struct{ device Device }

// NewHandle wraps a Device.
func NewHandle(d Device) Handle { return Handle{d} }

// String returns the device's name.
func (h Handle) String() string { return h.device.Name() }

func (h Handle) open() Device { return h.device }

// Holder is any type that embeds a Handle.
type Holder interface {
	String() string
	open() Device
}

// From returns the Device in a Holder, or nil for nil.
func From(h Holder) Device {
	if h == nil {
		return nil
	}
	return h.open()
}
