package all

import _ "github.com/kiln/kiln/ops/fusedproduct" // registers its operators
