package all

import _ "github.com/kiln/kiln/internal/ops/recurrent" // registers its operators
