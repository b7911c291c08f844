package all

import _ "github.com/kiln/kiln/internal/ops/forerunner" // registers its operators
