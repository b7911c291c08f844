package all

import _ "github.com/kiln/kiln/internal/ops/gate" // registers its operators
