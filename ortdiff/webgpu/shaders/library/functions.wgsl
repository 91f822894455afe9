// Functions that WGSL lacks.

fn sigmoid(x: f32) -> f32 {
    let small = gpu_exp(-abs(x));  // cannot overflow
    return keep_nan(x, gpu_div(select(1.0, small, x < 0.0), 1.0 + small));
}

// log(1 + x). Near zero the sum would lose x, and WGSL's log has an absolute error there: 2 atanh(x / (2 + x)).
fn log1p(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let t = s * s;
    let series = 2.0 * s * (1.0 + t * (1.0 / 3.0 + t * (0.2 + t * (1.0 / 7.0 + t * (1.0 / 9.0 + t / 11.0)))));
    return select(gpu_log(1.0 + x), series, abs(x) < 0.4 && is_finite(x));
}

// exp(x) - 1, by its Taylor series where the difference would cancel.
fn expm1(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0 + x / 40320.0)));
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail)));
    return select(gpu_exp(x) - 1.0, series, abs(x) < 0.5 && is_finite(x));
}

// WGSL's asin may be 6.8e-5 off however small x is, and Direct3D's is. Below one half, its Taylor series.
fn arcsine(x: f32) -> f32 {
    let t = x * x;
    let tail = 231.0 / 13312.0 + t * (143.0 / 10240.0 + t * (6435.0 / 557056.0 + t * (12155.0 / 1245184.0)));
    let middle = 15.0 / 336.0 + t * (35.0 / 1152.0 + t * (63.0 / 2816.0 + t * tail));
    return select(asin(x), x * (1.0 + t * (1.0 / 6.0 + t * (0.075 + t * middle))), abs(x) < 0.5);
}

fn softplus(x: f32) -> f32 { return keep_nan(x, max(x, 0.0) + log1p(gpu_exp(-abs(x)))); }

// Least-squares fits: erf(x) / x in x² below 1, and log(1 - erf(x)) in x from 1 to 4.
fn erf(x: f32) -> f32 {
    let t = x * x;
    let near_tail = -0.0268553987 + t * (0.00519121661 + t * (-0.000803482799 + t * 7.93342245e-05));
    let near = x * (1.12837917 + t * (-0.376126299 + t * (0.112836257 + t * near_tail)));
    let u = min(abs(x), 4.0) - 1.0;
    let far_tail = -0.0414192483 + u * (0.00974115712 + u * (-0.00170858194 + u * 0.000153279146));
    let far = copy_sign(1.0 - exp(-1.84960553 + u * (-2.63896544 + u * (-0.84313673 + u * far_tail))), x);
    return keep_nan(x, select(far, near, abs(x) < 1.0));
}

// exp(x) / 2, which is still finite a little beyond where exp(x) overflows.
fn half_exp(x: f32) -> f32 { return gpu_exp(x - 1.0) * 1.35914091; }

fn gelu(x: f32) -> f32 { return 0.5 * x * (1.0 + erf(x * 0.70710678)); }
// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x as the sum does.
fn gelu_tanh(x: f32) -> f32 { return x * sigmoid(x * (1.59576912 + 0.071354816 * x * x)); }
fn hard_sigmoid(x: f32, alpha: f32, beta: f32) -> f32 { return keep_nan(x, clamp(alpha * x + beta, 0.0, 1.0)); }

// x tanh(softplus(x)), in a form that keeps its precision for negative x.
fn mish(x: f32) -> f32 {
    let e = gpu_exp(min(x, 20.0));
    let n = e * (e + 2.0);
    return x * gpu_div(n, n + 2.0);
}

// log(exp(a) + exp(b)).
fn log_add_f32(a: f32, b: f32) -> f32 {
    let high = max_f32(a, b);
    return select(high, high + log1p(gpu_exp(min_f32(a, b) - high)), is_finite(high));
}
