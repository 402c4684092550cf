"""Cases from other packages, which no work on zymase has drawn on. Keep it so, or pick new ones."""

import numpy as np

from benchmarks.corpus.first import GREY, SERIES, TABLE, V3, V4

CURVE = np.cumsum(abs(TABLE[:, :2]), 0)


def astropy():
    from astropy import convolution, stats
    from astropy.modeling import models
    from astropy.timeseries import LombScargle

    yield "biweight_location", lambda x: stats.biweight_location(x), SERIES
    yield "circmean", lambda x: stats.circmean(x), SERIES
    yield "Gaussian1D", lambda x: models.Gaussian1D.evaluate(SERIES, *x), V3
    yield "convolve_fft", lambda x: convolution.convolve_fft(x, np.ones((3, 3))), GREY
    times, grid = np.cumsum(abs(SERIES)), np.linspace(0.1, 0.4, 5)
    yield "LombScargle", lambda x: LombScargle(times, x).power(grid, method="slow"), SERIES


def skrf():
    import skrf

    yield "s2z", lambda x: skrf.network.s2z(x.reshape(1, 2, 2) / 2 + 0j), V4
    yield "zl_2_Gamma0", lambda x: skrf.tlineFunctions.zl_2_Gamma0(50, 90 * x), V3
    yield "skin_depth", lambda x: skrf.tlineFunctions.skin_depth(*x * [1, 1e-8, 1]), [1e9, 1.7, 1]


def sgp4():
    from sgp4 import ext, propagation

    yield "gstime", lambda x: propagation.gstime(2451545 + x[0]), V3
    orbit = [6524.8, 6862.9, 6448.3, 4.9, 5.5, -1.97]
    yield "rv2coe", lambda x: ext.rv2coe(x[:3], x[3:], 398600.4)[:8], orbit


def skyfield():
    from skyfield import functions, geometry

    yield "angle_between", lambda x: functions.angle_between(x, x[::-1]), V3
    ray = np.array([1.0, 0.1, 0])
    yield "intersect", lambda x: geometry.intersect_line_and_sphere(ray, x, 2.0), V3


def emcee():
    from emcee import autocorr

    yield "function_1d", lambda x: autocorr.function_1d(x), SERIES


def mir_eval():
    import mir_eval

    yield "hz2cents", lambda x: mir_eval.melody.hz2cents(x), [220, 330, 440]
    yield "midi_to_hz", lambda x: mir_eval.util.midi_to_hz(x), [57, 64, 69]
    marks = CURVE[:, 0]
    yield "absolute_error", lambda x: mir_eval.alignment.absolute_error(marks, x), CURVE[:, 1]


def pyloudnorm():
    import pyloudnorm

    tone = np.sin(np.arange(8000) / 3)
    yield "loudness", lambda x: pyloudnorm.Meter(8000).integrated_loudness(x[0] * tone), V3


def ambiance():
    from ambiance import Atmosphere

    yield "density", lambda x: Atmosphere(x).density, [500, 12000, 30000]
    yield "speed_of_sound", lambda x: Atmosphere(x).speed_of_sound, [500, 25000]


def navpy():
    import navpy

    yield "angle2dcm", lambda x: navpy.angle2dcm(*x), V3
    yield "lla2ecef", lambda x: navpy.lla2ecef(*x), [51.2, 7.5, 100]
    yield "ecef2lla", lambda x: navpy.ecef2lla(x), [3.97e6, 5.2e5, 4.95e6]
    yield "angle2quat", lambda x: navpy.angle2quat(*x), V3


def ikpy():
    from ikpy.utils import geometry

    yield "axis_rotation_matrix", lambda x: geometry.axis_rotation_matrix(x[:3], x[3]), V4


def skfem():
    import skfem
    from skfem.helpers import dot, grad

    def stiffness(x):
        basis = skfem.Basis(skfem.MeshTri().refined(1), skfem.ElementTriP1())
        form = skfem.BilinearForm(lambda u, v, _: x[0] * dot(grad(u), grad(v)) + x[1] * u * v)
        return form.assemble(basis).toarray()

    yield "assemble", stiffness, V3


def skfuzzy():
    import skfuzzy

    grid = np.linspace(-1, 1, 20)
    yield "gaussmf", lambda x: skfuzzy.gaussmf(grid, x[0], x[2]), V3
    yield "trimf", lambda x: skfuzzy.trimf(grid, [x[1], x[0], x[2]]), V3
    yield "defuzz", lambda x: skfuzzy.defuzz(grid[:16], x, "centroid"), GREY[0]


def similaritymeasures():
    import similaritymeasures as measures

    yield "frechet_dist", lambda x: measures.frechet_dist(x, CURVE * 1.1), CURVE
    yield "dtw", lambda x: measures.dtw(x, CURVE * 1.1)[0], CURVE
    yield "curve_length_measure", lambda x: measures.curve_length_measure(x, CURVE**2), CURVE


def trimesh():
    from trimesh import registration, transformations, triangles, util

    yield "area", lambda x: triangles.area(x.reshape(4, 3, 3)), TABLE
    yield "unitize", lambda x: util.unitize(x), TABLE
    yield "rotation_matrix", lambda x: transformations.rotation_matrix(x[3], x[:3]), V4
    yield "procrustes", lambda x: registration.procrustes(x, TABLE**3)[2], TABLE


def haversine():
    import haversine

    yield "haversine", lambda x: haversine.haversine(x[:2], x[2:]), [45.7, 4.8, 48.8, 2.3]
    yield "inverse_haversine", lambda x: haversine.inverse_haversine(x[:2], 30, x[2]), [45, 5, 1]


def iapws():
    from iapws import _iapws, iapws97

    yield "_Region1", lambda x: iapws97._Region1(*x)["h"], [300, 3]
    yield "_Viscosity", lambda x: _iapws._Viscosity(*x), [998, 298.15]


def pykrige():
    from pykrige import OrdinaryKriging

    def estimate(z):
        model = OrdinaryKriging(*TABLE.T[:2], z, "linear", {"slope": 1.0, "nugget": 0.1})
        return model.execute("points", [0.1, 0.2], [0.3, 0.1])[0]

    yield "OrdinaryKriging", estimate, SERIES[:12]


PACKAGES = [
    *(astropy, skrf, sgp4, skyfield, emcee, mir_eval, pyloudnorm, ambiance, navpy, ikpy, skfem),
    *(skfuzzy, similaritymeasures, trimesh, haversine, iapws, pykrige),
]
