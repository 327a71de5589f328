"""Bundle adjustment: corrects the camera poses from the telemetry with tie points and ground control points.

Start at `aligner`, which drives the rest. It picks frames that overlap (`pairs`), matches their keypoints (`features`)
into tie points (`matching`, `tie_points`), and finds rough headings and heights (`first_guess`). `adjustment` then
solves for the `parameters` from the `observations` and the `priors`, and `accuracy` estimates the error that is left.
"""
