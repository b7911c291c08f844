package all

import _ "github.com/kiln/kiln/internal/ops/attention" // registers its operators
