"""The cases that may guide work on zymase. Each is a name, a function of an array, and that array.

They were picked before they were tried, and a failure stays in.
"""

import numpy as np

RNG = np.random.default_rng(0)
V3, V4 = [0.3, -0.5, 0.8], [0.7, 0.2, -0.4, 0.5]
SERIES, TABLE = RNG.normal(size=64), RNG.normal(size=(12, 3))
GREY, RGB = RNG.uniform(0.1, 0.9, (16, 16)), RNG.uniform(0.1, 0.9, (4, 5, 3))
F, H = np.array([[1, 0.1], [0, 1]]), np.array([[1.0, 0]])


def filterpy():
    from filterpy import common, kalman, stats

    def tracked(z):
        tracker = kalman.KalmanFilter(2, 1)
        tracker.F, tracker.H = F, H
        for reading in z:
            tracker.predict()
            tracker.update(reading)
        return tracker.x, tracker.P

    def unscented(x):
        points = kalman.MerweScaledSigmaPoints(2, 0.5, 2, 1)
        sigmas = points.sigma_points(x[:2], np.diag(x[2:] ** 2))
        return kalman.unscented_transform(np.sin(sigmas), points.Wm, points.Wc)

    yield "KalmanFilter", tracked, SERIES[:8]
    yield "unscented_transform", unscented, V4
    yield "update", lambda x: kalman.update(x[:2], np.eye(2), x[2], 0.5, H), V3
    yield "Q_discrete_white_noise", lambda x: common.Q_discrete_white_noise(3, x[0], x[2]), V3
    yield "mahalanobis", lambda x: stats.mahalanobis(x[:2], x[2:], F @ F.T), V4


def transforms3d():
    from transforms3d import affines, axangles, euler, quaternions

    yield "euler2mat", lambda x: euler.euler2mat(*x, "rzyx"), V3
    yield "mat2euler", lambda x: euler.mat2euler(quaternions.quat2mat(x)), V4
    yield "mat2quat", lambda x: quaternions.mat2quat(euler.euler2mat(*x)), V3
    yield "axangle2mat", lambda x: axangles.axangle2mat(x[:3], x[3]), V4
    yield "decompose44", lambda x: affines.decompose44(x), TABLE.reshape(9, 4)[:4] + 3 * np.eye(4)


def modern_robotics():
    import modern_robotics as mr

    screws = np.array([[0, 0, 1, 0, 0, 0], [0, 1, 0, -0.1, 0, 0], [0, 1, 0, -0.1, 0, 0.4]]).T
    links = np.array([mr.RpToTrans(np.eye(3), [0.1, 0, 0.2])] * 4)
    inertias, goal = np.array([np.eye(6)] * 3), mr.FKinSpace(links[0], screws, [0.4, -0.4, 0.7])

    def torques(x):
        return mr.InverseDynamics(x, x, x, [0, 0, -9.8], np.zeros(6), links, inertias, screws)

    yield "FKinSpace", lambda x: mr.FKinSpace(links[0], screws, x), V3
    yield "JacobianBody", lambda x: mr.JacobianBody(screws, x), V3
    yield "MatrixLog3", lambda x: mr.MatrixLog3(mr.MatrixExp3(mr.VecToso3(x))), V3
    yield "InverseDynamics", torques, V3
    yield "IKinSpace", lambda x: mr.IKinSpace(screws, links[0], goal, x, 1e-9, 1e-9)[0], V3


def numpy_financial():
    import numpy_financial as npf

    flows = [-100, 39, 59, 55, 20]
    yield "npv", lambda x: npf.npv(0.08, x), flows
    yield "irr", lambda x: npf.irr(x), flows
    yield "pmt", lambda x: npf.pmt(x[0], 120, x[1]), [0.004, 2e5]
    yield "ipmt", lambda x: npf.ipmt(x[0], np.arange(1, 13), 12, x[1]), [0.004, 2500]
    yield "rate", lambda x: npf.rate(10, 0, x[0], x[1], tol=1e-12), [-3500, 1e4]


def pvlib():
    from pvlib import atmosphere, iam, irradiance, pvsystem, temperature

    angles = [12.0, 47, 71]
    yield "get_relative_airmass", lambda x: atmosphere.get_relative_airmass(x), angles
    yield "iam.physical", lambda x: iam.physical(x), angles
    yield "aoi", lambda x: irradiance.aoi(30, 180, x, 2 * x), angles
    yield "sapm_cell", lambda x: temperature.sapm_cell(10 * x, 20, 2, -3.47, -0.06, 3), angles
    yield "i_from_v", lambda x: pvsystem.i_from_v(x / 9, 7, 6e-7, 0.1, 20, 0.5), angles


def fluids():
    import fluids

    yield "friction_factor", lambda x: fluids.friction_factor(x[0], x[1]), [1e5, 1e-4]
    yield "drag_sphere", lambda x: fluids.drag_sphere(x[0]), [200]
    yield "v_terminal", lambda x: fluids.v_terminal(x[0], x[1], 1000, 1e-3), [2e-3, 2600]
    yield "ATMOSPHERE_1976", lambda x: fluids.ATMOSPHERE_1976(x[0]).rho, [5000]
    yield (
        "Lockhart_Martinelli",
        lambda x: fluids.Lockhart_Martinelli(*x, 915, 2.7, 2e-4, 1e-5, 0.05),
        [0.6, 0.1],
    )


def ht():
    import ht

    yield "LMTD", lambda x: ht.LMTD(*x), [100, 60, 30, 40.2]
    yield "effectiveness_from_NTU", lambda x: ht.effectiveness_from_NTU(*x), [5, 0.7]
    yield "Nu_conv_internal", lambda x: ht.Nu_conv_internal(*x), [1e5, 0.7]
    yield "blackbody_spectral_radiance", lambda x: ht.blackbody_spectral_radiance(x[0], 4e-6), [800]


def colour():
    import colour

    yield "sRGB_to_XYZ", lambda x: colour.sRGB_to_XYZ(x), RGB
    yield "XYZ_to_Lab", lambda x: colour.XYZ_to_Lab(x), RGB
    yield "delta_E", lambda x: colour.delta_E(50 * x, 50 * x[::-1]), RGB
    yield "RGB_to_HSV", lambda x: colour.RGB_to_HSV(x), RGB


def skimage():
    from skimage import color, filters, metrics, restoration, transform

    yield "rgb2lab", lambda x: color.rgb2lab(x), RGB
    yield "gaussian", lambda x: filters.gaussian(x, 1.5), GREY
    yield "sobel", lambda x: filters.sobel(x), GREY
    yield (
        "structural_similarity",
        lambda x: metrics.structural_similarity(x, GREY.T, data_range=1),
        GREY,
    )
    yield "denoise_tv_chambolle", lambda x: restoration.denoise_tv_chambolle(x), GREY
    yield "resize", lambda x: transform.resize(x, (7, 9)), GREY


def sklearn():
    from sklearn import metrics, preprocessing
    from sklearn.gaussian_process import kernels

    yield "r2_score", lambda x: metrics.r2_score(SERIES[::-1], x), SERIES
    yield "log_loss", lambda x: metrics.log_loss(SERIES > 0, 1 / (1 + np.exp(x))), SERIES
    yield "rbf_kernel", lambda x: metrics.pairwise.rbf_kernel(x), TABLE
    yield "normalize", lambda x: preprocessing.normalize(x), TABLE
    yield "Matern", lambda x: kernels.Matern(0.7)(x), TABLE


def pymap3d():
    import pymap3d as pm
    from pymap3d import vincenty

    place = [42.0, -82, 200]
    yield "geodetic2ecef", lambda x: pm.geodetic2ecef(*x), place
    yield "ecef2geodetic", lambda x: pm.ecef2geodetic(*x), pm.geodetic2ecef(*place)
    yield "geodetic2aer", lambda x: pm.geodetic2aer(*x, 41, -81, 0), place
    yield "vdist", lambda x: vincenty.vdist(x[0], x[1], 10, 20), place


def pyquaternion():
    from pyquaternion import Quaternion

    yield "rotate", lambda x: Quaternion(x).rotate([1.0, 2, 3]), V4
    yield "slerp", lambda x: Quaternion.slerp(Quaternion(x), Quaternion(x[::-1]), 0.3).q, V4
    yield "exp", lambda x: Quaternion.exp(Quaternion(x)).q, V4
    yield "rotation_matrix", lambda x: Quaternion(axis=x[:3], angle=x[3]).rotation_matrix, V4


def tmm():
    import tmm

    def layers(x):
        return [1, x[0] + 0.1j, 1.5], [np.inf, x[1], np.inf]

    yield "coh_tmm", lambda x: tmm.coh_tmm("s", *layers(x), 0.3, 600)["R"], [2.2, 100]
    yield "ellips", lambda x: tmm.ellips(*layers(x), 0.9, 600), [2.2, 100]
    yield "interface_R", lambda x: tmm.interface_R("p", 1, x[0], x[1], tmm.snell(1, *x)), [1.5, 0.4]


def statsmodels():
    from statsmodels import robust
    from statsmodels.regression import linear_model
    from statsmodels.stats import stattools
    from statsmodels.tsa import stattools as series

    yield "acf", lambda x: series.acf(x, nlags=5), SERIES
    yield "yule_walker", lambda x: linear_model.yule_walker(x, 3), SERIES
    yield "mad", lambda x: robust.mad(x), SERIES
    yield "durbin_watson", lambda x: stattools.durbin_watson(x), SERIES
    yield "OLS", lambda x: linear_model.OLS(x[:, 0], x[:, 1:]).fit().params, TABLE


def lmfit():
    from lmfit import lineshapes

    grid, p = np.linspace(-2, 3, 20), [1.5, 0.2, 0.7]
    yield "voigt", lambda x: lineshapes.voigt(grid, *x), p
    yield "pearson7", lambda x: lineshapes.pearson7(grid, *x, 1.5), p
    yield "skewed_gaussian", lambda x: lineshapes.skewed_gaussian(grid, *x, 1.0), p
    yield "step", lambda x: lineshapes.step(grid, *x, form="erf"), p


def ot():
    import ot

    even = np.full(6, 1 / 6)
    yield "dist", lambda x: ot.dist(x[:6], x[6:]), TABLE
    yield "sinkhorn", lambda x: ot.sinkhorn(even, even, x**2, 1.0), TABLE.reshape(6, 6)
    yield "wasserstein_1d", lambda x: ot.wasserstein_1d(x[:30], x[30:], p=2), SERIES


def python_speech_features():
    import python_speech_features as features

    sound = RNG.normal(size=1200)
    yield "mfcc", lambda x: features.mfcc(x), sound
    yield "logfbank", lambda x: features.logfbank(x), sound
    yield "delta", lambda x: features.delta(x, 2), TABLE


def pytransform3d():
    from pytransform3d import rotations, transformations

    yield "matrix_from_axis_angle", lambda x: rotations.matrix_from_axis_angle(x), V4
    yield "quaternion_slerp", lambda x: rotations.quaternion_slerp(x, x[::-1], 0.3), V4
    yield "quaternion_from_euler", lambda x: rotations.quaternion_from_euler(x, 0, 1, 2, True), V3
    twist = transformations.transform_from_exponential_coordinates
    yield "transform_from_exponential_coordinates", lambda x: twist(x), V3 * 2


def control():
    import control

    b, a = H.T[::-1], F + 0.1 * F.T
    yield "lqr", lambda x: control.lqr(x, b, np.eye(2), 1)[0], a
    yield "dlyap", lambda x: control.dlyap(x / 2, np.eye(2)), a
    yield "ctrb", lambda x: control.ctrb(x, b), a
    yield "c2d", lambda x: control.ss(x, b, H, 0).sample(0.1).A, a


def ahrs():
    from ahrs import filters
    from ahrs.common import orientation

    start, up = np.array([1.0, 0, 0, 0]), np.array([0.1, 0.2, 9.8])
    yield "Madgwick", lambda x: np.array(filters.Madgwick().updateIMU(start, x, up)), V3
    yield "q2euler", lambda x: orientation.q2euler(x), V4
    yield "acc2q", lambda x: orientation.acc2q(x), V3


def pykalman():
    from pykalman import KalmanFilter

    yield "filter", lambda x: KalmanFilter(F, H).filter(x), SERIES[:10]
    yield "loglikelihood", lambda x: KalmanFilter(x, H).loglikelihood(SERIES[:10]), F


def scipy():
    from scipy import cluster, integrate, interpolate, linalg, optimize, signal, spatial, stats

    grid = np.linspace(0, 1, 12)
    yield (
        "solve_bvp",
        lambda x: integrate.solve_bvp(
            lambda t, y: np.vstack([y[1], -x[0] * y[0]]),
            lambda a, b: np.array([a[0], b[0] - 1]),
            grid,
            np.ones((2, 12)),
        ).sol(0.5),
        V3,
    )
    yield "fixed_quad", lambda x: integrate.fixed_quad(lambda t: np.cos(x[0] * t), 0, x[2])[0], V3
    yield "RBFInterpolator", lambda x: interpolate.RBFInterpolator(TABLE, x)(TABLE / 2), SERIES[:12]
    yield "interp1d", lambda x: interpolate.interp1d(grid, x, "cubic")(grid / 2), SERIES[:12]
    yield "nnls", lambda x: optimize.nnls(TABLE, x)[0], SERIES[:12]
    yield "decimate", lambda x: signal.decimate(x, 2), SERIES
    yield "coherence", lambda x: signal.coherence(x, x[::-1] ** 2, nperseg=16)[1], SERIES
    yield "whiten", lambda x: cluster.vq.whiten(x), TABLE
    yield "solve_toeplitz", lambda x: linalg.solve_toeplitz(x, np.ones(4)), V4
    yield "jensenshannon", lambda x: spatial.distance.jensenshannon(x**2, x[::-1] ** 2), V4
    yield "boxcox_llf", lambda x: stats.boxcox_llf(x[0], GREY[0]), V3
    yield "dirichlet", lambda x: stats.dirichlet.logpdf([0.2, 0.3, 0.5], 1 + x), V3


PACKAGES = [
    *(filterpy, transforms3d, modern_robotics, numpy_financial, pvlib, fluids, ht, colour, skimage),
    *(sklearn, pymap3d, pyquaternion, tmm, statsmodels, lmfit, ot, python_speech_features),
    *(pytransform3d, control, ahrs, pykalman, scipy),
]
