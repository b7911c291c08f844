package all

import _ "github.com/kiln/kiln/internal/ops/control" // registers its operators
