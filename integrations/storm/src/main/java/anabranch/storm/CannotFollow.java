package anabranch.storm;

/** Why a topology's plan cannot be followed, in words for its status. */
class CannotFollow extends Exception {
    CannotFollow(String reason) {
        super(reason);
    }

    /** The one reason that may pass by the next round. */
    static final class NoFreePort extends CannotFollow {
        NoFreePort(String reason) {
            super(reason);
        }
    }
}
